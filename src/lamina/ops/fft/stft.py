"""The spectra of a signal's overlapping frames, and the way back."""

from __future__ import annotations

from typing import NamedTuple

from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.autocast import in_full_precision
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.primitives.fft import checked_cover
from lamina.core.recording.learning import warn
from lamina.core.tensor import Tensor
from lamina.ops.array.creation import ones
from lamina.ops.fft.transforms import fft, ifft, irfft, require_tensor, resized, rfft
from lamina.ops.nn.padding import pad
from lamina.ops.registry import op


class _Framing(NamedTuple):
    """Frames of `size` points lie `hop` apart. The window is as long, with `margins` of zeros round its own points."""

    size: int
    hop: int
    window: Tensor
    margins: tuple[int, int]


def _framing(
    name: str, input: Tensor, n_fft: int, hop: int | None, width: int | None, window: Tensor | None
) -> _Framing:
    size = layout.as_size(n_fft)
    hop, width = size // 4 if hop is None else layout.as_size(hop), size if width is None else layout.as_size(width)
    if hop < 1 or not 0 < width <= size:
        raise ShapeError(
            f"{name}: expected 0 < hop_length and 0 < win_length <= n_fft, "
            f"got hop_length {hop}, win_length {width} and n_fft {size}"
        )
    if window is None:
        window = ones(width, dtype=dtypes.real_of(input.dtype), device=input.device)
    require_tensor(name, "window", window)
    if window._spec.shape != (width,):
        raise ShapeError(f"{name}: win_length is {width}, but the window has shape {window._spec.shape}")
    margins = (size - width) // 2, (size - width + 1) // 2
    return _Framing(size, hop, pad(window, margins) if width < size else window, margins)


@op(out=False, autocast=in_full_precision)
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """The short-time Fourier transform, from `([batch], time)` to `([batch], frequency, frame)`.

    Frame `t` has its middle at `t * hop_length`. Without `center` it starts there, or with `align_to_window` its window
    does. A real signal gives the frequencies from zero up, unless `onesided` is False.
    """
    require_tensor("stft", "input", input)
    dtypes.require("stft", input.dtype, (dtypes.FLOATING, dtypes.COMPLEX))
    if input.ndim not in (1, 2):
        raise ShapeError(f"stft: expected a signal or a batch of them, got shape {input._spec.shape}")
    size, hop, window, margins = _framing("stft", input, n_fft, hop_length, win_length, window)
    is_complex = input.dtype.is_complex or window.dtype.is_complex
    if return_complex is None and not is_complex:
        raise RuntimeError("stft: a real input needs return_complex; pass True")
    if onesided and is_complex:
        raise RuntimeError("stft: the spectrum cannot be onesided if the input or the window is complex")
    if center and align_to_window is not None:
        raise RuntimeError("stft: align_to_window applies only with center=False")
    if center:
        if pad_mode == "reflect" and input.shape[-1] <= size // 2:
            raise ShapeError(f"stft: {input.shape[-1]} points are too few to 'reflect' half of n_fft {size}")
        input = pad(input[None], (size // 2, size // 2), pad_mode)[0]
    elif align_to_window:
        input = pad(input, margins)
    if input.shape[-1] < size:
        raise ShapeError(f"stft: n_fft is {size}, but the signal has only {input.shape[-1]} points")
    transform = fft if is_complex or not (onesided is None or onesided) else rfft
    spectra = transform(input.unfold(-1, size, hop) * window, norm="ortho" if normalized else None).mT
    return spectra if return_complex is None or return_complex else p.view_as_real(spectra)


def _overlapped(frames: Tensor, hop: int, start: int, stop: int) -> Tensor:
    """Add frames where they overlap, and keep the points from `start` to `stop`."""
    count, size = frames._spec.shape[-2:]
    return p.overlap_add(frames, dim=frames.ndim - 2, length=size + hop * (count - 1), step=hop)[..., start:stop]


@op(out=False)
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft`, with the same arguments, is nearest to `input`. Every point must lie under a window."""
    require_tensor("istft", "input", input)
    dtypes.require("istft", input.dtype, (dtypes.COMPLEX,))
    if input.ndim not in (2, 3) or not input.numel():
        raise ShapeError(f"istft: expected ([batch], frequency, frame) with elements, got shape {input._spec.shape}")
    size, hop, window, margins = _framing("istft", input, n_fft, hop_length, win_length, window)
    frequencies, count = input._spec.shape[-2:]
    onesided = frequencies != size if onesided is None else onesided
    if frequencies != (expected := size // 2 + 1 if onesided else size):
        raise ShapeError(f"istft: n_fft {size} with onesided={onesided} has {expected} frequencies, not {frequencies}")
    if hop > (width := size - sum(margins)):
        raise ShapeError(f"istft: hop_length {hop} leaves gaps between windows of {width} points")
    if return_complex and onesided:
        raise RuntimeError("istft: a onesided spectrum is that of a real signal, so return_complex must be False")
    if window.dtype.is_complex and not return_complex:
        raise DTypeError("istft: a complex window needs return_complex=True")
    start = size // 2 if center else 0
    length = size + hop * (count - 1) - 2 * start if length is None else layout.as_size(length)
    if length < 1:
        raise ShapeError(f"istft of {input._spec.shape}: the signal would have {length} points")
    frames = (ifft if return_complex else irfft)(input.mT, size, norm="ortho" if normalized else None)
    signal = _overlapped(frames * window, hop, start, start + length)
    cover = _overlapped((window * window).expand(count, size), hop, start, start + length)
    if len(cover) < length:
        warn(f"istft: the frames cover {len(cover)} of {length} points; the rest are zeros")
    return resized(signal / checked_cover(cover, name="istft"), signal.ndim - 1, length)
