"""The gradients of convolutions, as functions."""

from lamina.base.public_names import publish
from lamina.ops.nn.convolution_gradients import conv1d_input as conv1d_input
from lamina.ops.nn.convolution_gradients import conv1d_weight as conv1d_weight
from lamina.ops.nn.convolution_gradients import conv2d_input as conv2d_input
from lamina.ops.nn.convolution_gradients import conv2d_weight as conv2d_weight
from lamina.ops.nn.convolution_gradients import conv3d_input as conv3d_input
from lamina.ops.nn.convolution_gradients import conv3d_weight as conv3d_weight

publish(globals())
