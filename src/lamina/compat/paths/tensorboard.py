"""`torch.utils.tensorboard`, through tensorboardX, whose writer has the same methods."""

try:
    from tensorboardX import FileWriter, SummaryWriter
except ImportError as error:
    raise ImportError("Lamina writes TensorBoard's files with tensorboardX: pip install tensorboardX") from error

__all__ = ["FileWriter", "SummaryWriter"]
