"""`torch.utils.tensorboard`, through tensorboardX, whose writer has the same methods."""

try:
    from tensorboardX import FileWriter, SummaryWriter
except ImportError as error:
    raise ImportError('Lamina writes for TensorBoard with tensorboardX: pip install "lamina[tensorboard]"') from error

__all__ = ["FileWriter", "SummaryWriter"]
