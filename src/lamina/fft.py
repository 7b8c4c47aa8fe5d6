"""Discrete Fourier transforms, as in `torch.fft`, differentiable to any order."""

from lamina.base.public_names import publish
from lamina.ops.fft.frequencies import fftfreq as fftfreq
from lamina.ops.fft.frequencies import fftshift as fftshift
from lamina.ops.fft.frequencies import ifftshift as ifftshift
from lamina.ops.fft.frequencies import rfftfreq as rfftfreq
from lamina.ops.fft.transforms import fft as fft
from lamina.ops.fft.transforms import fft2 as fft2
from lamina.ops.fft.transforms import fftn as fftn
from lamina.ops.fft.transforms import hfft as hfft
from lamina.ops.fft.transforms import hfft2 as hfft2
from lamina.ops.fft.transforms import hfftn as hfftn
from lamina.ops.fft.transforms import ifft as ifft
from lamina.ops.fft.transforms import ifft2 as ifft2
from lamina.ops.fft.transforms import ifftn as ifftn
from lamina.ops.fft.transforms import ihfft as ihfft
from lamina.ops.fft.transforms import ihfft2 as ihfft2
from lamina.ops.fft.transforms import ihfftn as ihfftn
from lamina.ops.fft.transforms import irfft as irfft
from lamina.ops.fft.transforms import irfft2 as irfft2
from lamina.ops.fft.transforms import irfftn as irfftn
from lamina.ops.fft.transforms import rfft as rfft
from lamina.ops.fft.transforms import rfft2 as rfft2
from lamina.ops.fft.transforms import rfftn as rfftn

publish(globals())
