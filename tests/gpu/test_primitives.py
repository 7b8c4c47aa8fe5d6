"""The tests that hold `cpu` against `reference`, with a GPU in its place."""

from devices.test_packed import *  # noqa: F403
from devices.test_primitives import *  # noqa: F403
