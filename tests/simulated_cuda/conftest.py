def pytest_ignore_collect(config):
    """The tests here need the plugin, which must be loaded before anything else: `make test-cuda` does that."""
    return None if config.pluginmanager.has_plugin("simulated_cuda.plugin") else True
