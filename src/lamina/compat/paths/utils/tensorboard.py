"""`torch.utils.tensorboard`, through tensorboardX, whose writer has the same methods."""

from lamina.base.extras import how_to_install

try:
    from tensorboardX import FileWriter, SummaryWriter
except ImportError as error:
    raise ImportError(f"this needs tensorboardX, which comes with {how_to_install('tensorboard')}") from error

__all__ = ["FileWriter", "SummaryWriter"]
