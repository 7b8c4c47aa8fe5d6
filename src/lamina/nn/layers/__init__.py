"""The layers that `lamina.nn` exports: state and settings around the functions of `nn.functional`."""
