"""Resizing, warping, pooling, bags and the rarer losses, on the operands that `side_by_side` names."""

import numpy as np
import pytest
import torch
from peers.side_by_side import compare, compare_error, programs

import lamina

IMAGES = programs("""
F.interpolate(image, (7, 4), mode='bicubic')  |  F.interpolate(image, (3, 9), None, 'bicubic', True)
F.interpolate(image, None, (1.1, 0.6), 'bicubic')  |  F.interpolate(image, None, (1.1, 1.1), 'bicubic').detach()
F.interpolate(image, (2, 9), mode='bilinear', antialias=True)  |  F.interpolate(image, 3, mode='area')
F.interpolate(image, None, (0.5, 1.3), 'bicubic', antialias=True)  |  F.upsample_bilinear(image, 3)
F.interpolate(image, (3, 2), None, 'bilinear', True, antialias=True)  |  F.interpolate(volume, 2, mode='area')
F.interpolate(image, (8, 2), mode='lanczos', antialias=True)  |  F.upsample_nearest(cube, scale_factor=2)
F.interpolate(image, None, 1.15)  |  F.interpolate(image, None, 2.15)
F.interpolate(image[:0], 3, mode='bicubic')  |  F.interpolate(h[None, None], (5, 5), mode='bicubic')
F.affine_grid(cube[:, :2, :3], (2, 1, 3, 4), False)  |  F.affine_grid(x[None], (1, 1, 2, 1, 3), True)
F.grid_sample(volume, volume * 0.8, align_corners=False)  |  F.grid_sample(volume, volume, 'nearest', 'border', True)
F.grid_sample(image[..., :1], image[..., :2] * 2, 'bilinear', 'reflection', True)
F.grid_sample(image, image[..., :2].detach().sign(), padding_mode='border', align_corners=True)
F.grid_sample(image[:0], image[:0, ..., :2])  |  t.grid_sampler(image, image[..., :2], 2, 1, False)
F.unfold(image, (2, 3), (2, 1), (3, 1), 2)  |  F.unfold(cube, 1)  |  F.unfold(c[None, None], 2)
F.fold(image[0, :, :4], (3, 4), 2)  |  F.fold(x[:2], (3, 3), (1, 2), (1, 2), (0, 1), 2)
F.pixel_shuffle(image, 2)  |  F.pixel_unshuffle(image[:, :, :4], 2)  |  F.channel_shuffle(cube, 2)
F.max_pool3d(volume, 2, 1, 1, return_indices=True)  |  F.avg_pool3d(volume, 2, 2, 1, True, False)
F.avg_pool1d(i, 3, 1, 1)  |  F.adaptive_avg_pool3d(volume, (2, None, 2))
F.adaptive_avg_pool2d(image, (0, 2)).detach()
F.adaptive_max_pool3d(volume, 2, True)  |  t.adaptive_max_pool1d(cube, 2)  |  F.max_pool2d_with_indices(image, 2)
F.lp_pool2d(image, 2, 2, ceil_mode=True)  |  F.lp_pool1d(x * b, 2, 2)  |  F.lp_pool3d(volume, INF, 2)
F.lp_pool1d(cube, -INF, 2, 1)  |  F.max_unpool2d(*F.max_pool2d(image, 2, return_indices=True), 2, output_size=(5, 6))
F.fractional_max_pool2d(image, 2, (3, 4), None, True, cube[..., :2].detach().sigmoid())
F.fractional_max_pool3d(volume[0], (1, 2, 1), None, 0.7, True, u[None, :2, :3].detach())
F.instance_norm(image, None, None, v, w)  |  F.instance_norm(h[None])  |  F.local_response_norm(image, 2, 0.5)
a, c = pos.detach(), pos2.detach(); F.instance_norm(cube, a, c, momentum=0.3), a, c
a, c = pos.detach(), pos2.detach(); t.instance_norm(cube, v, w, a, c, False, 0.1, 0.1, False)
t.batch_norm(cube, v, w, None, None, True, 0.1, 0.1, False)  |  t.constant_pad_nd(x, (1, -1), 2)
t.convolution(image, filters, v, [2], [1], [1], True, [1], 1)  |  F.conv_tbc(cube, image[0], image[0, 0, 0], 1)
t.nn.grad.conv2d_input((2, 4, 6, 8), filters, image)
t.nn.grad.conv1d_weight(cube, (4, 2, 3), cube2[..., :3], 2, 1, groups=2)
""") + [
    f"F.grid_sample(image, image[..., :2] * 2, {mode!r}, {outside!r}, {aligns})"
    for mode in ("bilinear", "nearest", "bicubic")
    for outside in ("zeros", "border", "reflection")
    for aligns in (False, True)
]

VECTORS = programs("""
F.bilinear(cube, cube2[..., :3], image[0, ..., :3], v)  |  F.pairwise_distance(x, v, 1.5, keepdim=True)
F.pairwise_distance(c, c2)  |  F.pdist(m)  |  F.pdist(x[[0, 0, 1]], 1)  |  F.pdist(x[:1])  |  F.softmin(x, 0)
F.rrelu(x)  |  F.rrelu(x, 0.25, 0.25, True)  |  F.elu_(x), x  |  F.threshold_(x, 0.1, 2), x  |  x.hardshrink()
F.softmax(f, 0, 3, t.float64)  |  F.alpha_dropout(x, 1.0, True)  |  t.dropout(x, 1.0, True)
F.embedding(grid, m, 1, scale_grad_by_freq=True)  |  t.embedding(m, grid)  |  F.embedding_bag(grid, m, padding_idx=2)
F.embedding_bag(grid, m, mode='max')  |  F.embedding_bag(rows, m, t.tensor([0, 0, 3, 4]).to(m.device), mode='max')
F.embedding_bag(rows, m, rows[[1, 3, 0]], mode='sum', per_sample_weights=v, padding_idx=1)
F.embedding_bag(rows, m, rows[[1, 3, 0]] * 2, include_last_offset=True)  |  F.embedding_bag(rows[:0], m, rows[1:2])
""")

_LOSSES = programs("""
F.soft_margin_loss(x, y.detach().sign(), _)  |  F.multilabel_soft_margin_loss(x, u, v, _)
F.margin_ranking_loss(x, y, i.sign(), 0.2, _)  |  F.hinge_embedding_loss(x, i.sign(), _)
F.cosine_embedding_loss(x, y, labels - 1, -0.2, _)  |  F.triplet_margin_loss(x, y, z, p=1, swap=True, _)
F.triplet_margin_with_distance_loss(x, y, z, distance_function=F.cosine_similarity, _)
F.multi_margin_loss(x, labels, 2, 0.5, pos.detach(), _)  |  F.multi_margin_loss(v, n, _)
F.multilabel_margin_loss(cube[0, :2], grid - 1, _)  |  F.multilabel_margin_loss(v, rows, _)
F.poisson_nll_loss(x, u * 3, full=True, _)  |  F.poisson_nll_loss(u, u2, False, _)
F.gaussian_nll_loss(x, y, u, True, 0.3, _)  |  F.gaussian_nll_loss(x, y, pos[:3], _)
F.gaussian_nll_loss(x, y, 0.5, _)
F.linear_cross_entropy(x, m.t(), labels, linear_bias=m[0], label_smoothing=0.1, _)
F.ctc_loss(cube.permute(2, 0, 1).log_softmax(2), grid % 3 + 1, (5, 4), (3, 2), _)
F.ctc_loss(cube.permute(2, 0, 1), rows, (2, 5), (4, 0), blank=3, zero_infinity=True, _)
F.ctc_loss(m.log_softmax(1), labels + 1, n * 2, n + 1, _)
""")
LOSSES = [call.replace(", _)", f", reduction={how!r})") for call in _LOSSES for how in ("mean", "none")]

ERRORS = programs("""
F.interpolate(cube, 2, mode='bicubic')  |  F.interpolate(image, 2, antialias=True)  |  F.interpolate(image, 2, mode='x')
F.interpolate(image, 2, mode='lanczos')  |  F.interpolate(image, 2, None, 'area', True)
F.grid_sample(image, image)  |  F.grid_sample(image, image[..., :2], 'cubic')
F.grid_sample(volume, volume, 'bicubic')
F.grid_sample(image.float(), image[..., :2])  |  F.affine_grid(cube, (2, 1, 3, 3))  |  F.unfold(image, 6)
F.fold(cube, 3, 2)  |  F.unfold(volume, 1)  |  F.pixel_shuffle(image, 3)  |  F.pixel_unshuffle(image, 2)
F.channel_shuffle(image, 3)  |  F.max_unpool1d(x, i + 7, 2)  |  F.max_unpool1d(x, i.abs(), 2, output_size=(11,))
F.fractional_max_pool2d(image, 2)  |  F.fractional_max_pool2d(image, 2, 5)  |  F.instance_norm(x)
F.local_response_norm(x, 2)  |  F.bilinear(x, y, cube)  |  F.pdist(cube)  |  F.rrelu(x, 0.5, 0.1, True)
F.embedding_bag(rows, m)  |  F.embedding_bag(grid, m, rows)  |  F.embedding_bag(rows, m, rows[2:])
F.embedding_bag(grid, m, mode='min')  |  F.embedding_bag(grid + 1, m)  |  F.embedding_bag(rows, m, rows[1:3] * 3)
F.embedding_bag(rows, m, rows[1:2], per_sample_weights=v)  |  F.multi_margin_loss(x, labels + 1)
F.multi_margin_loss(x, labels, 3)  |  F.multilabel_margin_loss(x, i)  |  F.margin_ranking_loss(x, y, v)
F.triplet_margin_loss(x, y, z, 0)  |  F.cosine_embedding_loss(x, y, z)  |  F.gaussian_nll_loss(x, y, -u)
F.gaussian_nll_loss(x, y, pos)  |  F.ctc_loss(cube, grid, (2,) * 4, (1,) * 4)  |  F.ctc_loss(m, labels, (5,), (3,))
F.ctc_loss(m, labels, (4,), (3,), blank=5)
""")


@pytest.mark.parametrize("program", IMAGES + VECTORS + LOSSES)
def test_values_and_gradients(program):
    compare(program)


@pytest.mark.parametrize("program", ERRORS)
def test_errors(program):
    compare_error(program)


@pytest.mark.parametrize("name", ["'bicubic')", "grid_sample(volume", "F.fold", "mode='max'", "ctc_loss"])
def test_compiled_kernels(name):
    compare(next(program for program in IMAGES + VECTORS + LOSSES if name in program), "cpu")


@pytest.mark.parametrize("size", [(7, 40), (23, 9), (50, 31)])
@pytest.mark.parametrize(
    ("mode", "aligns", "antialias"),
    [*[(mode, *flags) for mode in ("bilinear", "bicubic") for flags in ((0, 0), (1, 0), (0, 1))], ("lanczos", 0, 1)],
)
def test_bytes_are_resized_to_the_same_bits(size, mode, aligns, antialias):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 3, 23, 31), np.uint8)
    got, want = (
        t.nn.functional.interpolate(t.from_numpy(pixels), size, None, mode, bool(aligns), None, bool(antialias))
        for t in (lamina, torch)
    )
    np.testing.assert_array_equal(got.numpy(), want.numpy(), strict=True)


LAYOUTS = {
    "channels last": lambda x: x.movedim(1, -1).contiguous().movedim(-1, 1),
    "cropped": lambda x: x.movedim(1, -1).contiguous().movedim(-1, 1)[..., 1:-1],
    "one picture": lambda x: x[0].movedim(0, -1).contiguous().movedim(-1, 0)[None],
    "transposed": lambda x: x.mT,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(2, 1, 4, 5), (2, 3, 4, 5), (2, 16, 4, 5), (1, 17, 2, 3, 4)], ids=str)
def test_resizing_and_sampling_give_the_strides_of_pytorch(shape, layout):
    values, rank = np.random.default_rng(0).standard_normal(shape, np.float32), len(shape) - 2

    def results(t):
        x, F = LAYOUTS[layout](t.from_numpy(values)), t.nn.functional
        modes = [
            ("nearest", False),
            *([("bilinear", False), ("bicubic", True)] if rank == 2 else [("trilinear", False)]),
        ]
        resized = [F.interpolate(x, size, mode=m, antialias=a) for m, a in modes for size in (7, x.shape[2:])]
        return *resized, F.grid_sample(x, t.zeros(len(x), *[2] * rank, rank), align_corners=False)

    for got, want in zip(results(lamina), results(torch)):
        assert got.stride() == want.stride()
        np.testing.assert_allclose(got.numpy(), want.numpy(), atol=1e-5)
