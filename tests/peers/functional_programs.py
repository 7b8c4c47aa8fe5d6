"""Calls of `nn.functional`, on the operands that `side_by_side` names."""

from peers.side_by_side import programs

ACTIVATIONS = programs("""
F.relu(_)  |  F.relu6(_)  |  F.leaky_relu(_, 0.2)  |  F.elu(_, 0.7)  |  F.selu(_)  |  F.celu(_, 1.5)  |  F.gelu(_)
F.gelu(_, approximate='tanh')  |  F.silu(_)  |  F.mish(_)  |  F.softplus(_)  |  F.softplus(_, 2, 3)  |  F.softsign(_)
F.hardtanh(_)  |  F.hardtanh(_, -0.5, 3.0)  |  F.hardsigmoid(_)  |  F.hardswish(_)  |  F.logsigmoid(_)
F.sigmoid(_)  |  F.tanh(_)  |  F.softmax(_, -1)  |  F.log_softmax(_, 0)
""")

IN_PLACE = [
    f"F.{name}(x, inplace=True), x"
    for name in [
        "relu",
        "relu6",
        "leaky_relu",
        "elu",
        "selu",
        "celu",
        "silu",
        "mish",
        "hardtanh",
        "hardsigmoid",
        "hardswish",
    ]
]

LAYERS = programs("""
F.prelu(cube, v)  |  F.prelu(x, s)  |  F.prelu(v, w[:1])  |  F.glu(x)  |  F.glu(cube, 1)  |  x.relu_()  |  t.relu(i)
F.relu6(i)  |  F.hardtanh(i)  |  F.softsign(i)  |  t.softmax(cube, 1)
F.softmax(cube)  |  f.log_softmax(1, t.float64)
x.masked_fill(b, -INF).softmax(1)  |  F.relu(xt)  |  F.linear(x, m.t(), m[0])
F.layer_norm(x, (4,), v, w)  |  F.layer_norm(cube, [4, 5], m)  |  F.layer_norm(x, (4,), None, w, 0.1)
F.layer_norm(h, (4,))  |  F.layer_norm(bf, (4,), fv, fv)  |  F.layer_norm(e, (4,), v, w)  |  F.layer_norm(col, (1,))
F.rms_norm(x, (4,), v)  |  F.rms_norm(cube, (4, 5), eps=0.1)  |  F.rms_norm(f * 1e-4, (4,)).detach()
F.rms_norm(h * 0.01, (4,)).detach()
F.group_norm(image, 2, v, w)  |  F.group_norm(cube, 4)  |  F.group_norm(x, 1, v)  |  F.group_norm(h, 1, fv, fv)
F.batch_norm(x, None, None, training=True)  |  F.batch_norm(image, None, None, v, w, True)
a, c = pos.detach(), pos2.detach(); F.batch_norm(cube, a, c, v, w, True, 0.3), a, c
a, c = pos.detach(), pos2.detach(); F.batch_norm(image, a, c, v, w), a, c
a, c = pos.detach(), pos2.detach(); F.batch_norm(e, a, c, training=True), a, c
a, c = pos.detach().float(), pos2.detach().float(); F.batch_norm(bf, a, c, fv, fv, True), a, c
F.normalize(x)  |  F.normalize(cube, 1, (0, 2))  |  F.normalize(x * b)  |  F.normalize(xt, 3.0, 0)
F.cosine_similarity(x, y)  |  F.cosine_similarity(x, v, -1)  |  F.cosine_similarity(x, col) * col.T
F.embedding(rows, x)  |  F.embedding(grid, m, padding_idx=-2)  |  F.embedding(n, x, 2)  |  F.embedding(rows[:0], x)
a = x.detach(); F.embedding(rows, a, max_norm=1.0), a
F.one_hot(grid)  |  F.one_hot(n, 5)  |  F.one_hot(rows[:0], 3)  |  F.one_hot(grid.t(), 4)
F.dropout(x, 0.0)  |  F.dropout(x, 1.0)  |  F.dropout(x, training=False)  |  F.dropout2d(image, 1)
F.pad(x, (1, 2))  |  F.pad(cube, (1, -2, -1, 3), value=2.5)  |  F.pad(i, (0, 1, 1, 0), value=7)  |  F.pad(b, (1, 1))
F.pad(x, (0, 0))  |  F.pad(x, (-1, -3))  |  F.pad(e, (0, 0, 1, 1), value=-INF)  |  F.pad(s, ())
F.pad(cube, (4, 2), 'reflect')  |  F.pad(image, (1, 2, 3, -1), 'reflect')  |  F.pad(x, (6, 1), 'replicate')
F.pad(volume, (1, 0, -1, 2, 2, 2), 'replicate')  |  F.pad(cube, (5, 2), 'circular')
F.pad(image, (2, -1, 1, 3), 'circular')
F.interpolate(image, scale_factor=2)  |  F.interpolate(image, (7, 4))  |  F.interpolate(cube, scale_factor=1.7)
F.interpolate(volume, 5, mode='nearest-exact')  |  F.interpolate(image, None, (0.7, 1.5), 'nearest-exact')
F.interpolate(cube, None, 1.7, recompute_scale_factor=True)  |  F.interpolate(image, (5, 6))
F.interpolate(cube, 8, mode='linear')  |  F.interpolate(cube, 1, mode='linear', align_corners=True)
F.interpolate(image, None, (1.5, 0.6), 'bilinear')  |  F.interpolate(image, (9, 4), None, 'bilinear', True)
F.interpolate(cube, None, 1.1, 'linear')  |  F.interpolate(volume, (4, 4, 7), mode='trilinear')
F.interpolate(h[None, None], (5, 5), mode='bilinear')  |  F.interpolate(u8[None, None, None], scale_factor=2)
""")

_LOSSES = programs("""
F.mse_loss(x, y, _)  |  F.mse_loss(x, v, _)  |  F.mse_loss(x, y, weight=u, _)  |  F.mse_loss(e, e * 2, _)
F.l1_loss(x, y, _)  |  F.l1_loss(x, y, weight=u, _)  |  F.smooth_l1_loss(x, y, beta=0.7, _)
F.smooth_l1_loss(x, y, beta=0.0, _)  |  F.huber_loss(x, y, delta=0.7, _)  |  F.huber_loss(x, y, weight=u, _)
F.binary_cross_entropy(u, u2, pos.detach(), _)  |  F.binary_cross_entropy_with_logits(x, u, _)
F.binary_cross_entropy_with_logits(x * b, u, pos.detach(), pos_weight=pos2.detach(), _)
F.kl_div(x, u, _)  |  F.kl_div(x, y, log_target=True, _)  |  F.kl_div(x, u.detach() * b, _)
F.nll_loss(x, labels, _)  |  F.nll_loss(cube, grid, pos.detach(), ignore_index=2, _)  |  F.nll_loss(v, n, _)
F.cross_entropy(x, labels, _)  |  F.cross_entropy(x, labels, pos.detach(), ignore_index=0, label_smoothing=0.2, _)
F.cross_entropy(cube, grid, label_smoothing=0.1, _)  |  F.cross_entropy(v, n, pos.detach(), _)
F.cross_entropy(x, labels * 0 - 100, _)  |  F.cross_entropy(e, rows[:0], _)  |  F.cross_entropy(h, labels, _)
F.cross_entropy(x, u, _)  |  F.cross_entropy(cube, cube2, pos.detach(), label_smoothing=0.3, _)
F.cross_entropy(v, pos, _)
""")


def losses(*reductions):
    return [call.replace(", _)", f", reduction={reduction!r})") for call in _LOSSES for reduction in reductions]


LOSS_CORNERS = programs("""
F.kl_div(x, u, reduction='batchmean')  |  F.mse_loss(x, y, False)
F.l1_loss(x, y, reduce=False)  |  F.mse_loss(s, s * 2)
F.binary_cross_entropy(u * b, u2.detach().round())
F.binary_cross_entropy_with_logits(far, far.detach().sigmoid()) + far[3]
F.cross_entropy(x.masked_fill(~F.one_hot(labels).bool() & b, -INF), labels)  |  F.cross_entropy(xt * 1000, labels)
F.nll_loss(x.masked_fill(~F.one_hot(labels).bool(), -INF), labels)  |  F.cross_entropy(x, labels.byte())
F.cross_entropy(col, labels * 0)  |  F.cross_entropy(x[:1], labels[:1])  |  F.mse_loss(f, y).detach()
""")

# Their values are compared in their own files.
WINDOWED = programs("""
F.conv2d(image, filters, v, padding=1)  |  F.conv1d(cube, filters[..., 0], stride=2)  |  F.conv2d(image[0], filters)
F.conv_transpose2d(image, filters, v, stride=2)  |  F.conv3d(volume, volume[:, :, :2, :2])
F.max_pool1d(cube, 2)  |  F.max_pool2d(image, 3, 2, 1)  |  F.avg_pool1d(cube, 2)  |  F.avg_pool2d(image, 3, 2, 1)
F.adaptive_avg_pool2d(image, 1)  |  F.adaptive_avg_pool2d(image, (2, 4))  |  F.adaptive_avg_pool1d(cube, 3)
F.adaptive_max_pool2d(image, (2, 4))  |  F.adaptive_max_pool1d(cube, 1)
F.scaled_dot_product_attention(image, image * 2, image + 1, is_causal=True)
F.scaled_dot_product_attention(image[..., :3, :], image[..., :4, :], image[..., 1:, :], b)
F.scaled_dot_product_attention(image, image, image[..., :2] * 2)
F.scaled_dot_product_attention(cube, cube2, cube2 * 2)  |  F.scaled_dot_product_attention(x, y, z, b[:, :3])
""")

ERRORS = programs("""
F.relu(b)  |  F.gelu(i)  |  F.gelu(x, approximate='fast')  |  F.softmax(x, 2)  |  F.softmax(i, 0)  |  F.glu(x, 0)
F.hardtanh(x, 1, 0)  |  F.celu(x, 0)  |  F.prelu(cube, w[:3])  |  F.prelu(f, v)  |  F.silu(i)  |  F.glu(s)
F.layer_norm(x, (3,))  |  F.layer_norm(x, (4,), w[:3])  |  F.layer_norm(f, (4,), v)  |  F.layer_norm(x, ())
F.rms_norm(x, (3,))  |  F.group_norm(image, 3)  |  F.group_norm(v, 1)  |  F.batch_norm(x[:1], None, None, training=True)
F.batch_norm(x, None, None)  |  F.batch_norm(x, None, None, v[:3], training=True)
F.embedding(rows + 1, x)  |  F.embedding(rows - 1, x)
F.embedding(v, x)  |  F.embedding(rows, v)  |  F.embedding(rows, x, 3)
F.one_hot(rows, 2)  |  F.one_hot(rows - 1)  |  F.one_hot(v)
F.one_hot(rows[:0])  |  F.dropout(x, 1.5)  |  F.dropout1d(image)
F.cross_entropy(x, labels + 1)  |  F.cross_entropy(x, labels - 1)  |  F.cross_entropy(x, rows)  |  F.cross_entropy(x, i)
F.cross_entropy(x, labels.double())  |  F.cross_entropy(cube, grid[:, :3])
F.cross_entropy(x, labels, w[:3].detach())
F.cross_entropy(x, labels, label_smoothing=2.0)
F.cross_entropy(x, u, ignore_index=1)  |  F.cross_entropy(x, labels, pos)
F.nll_loss(x, labels + 1)  |  F.nll_loss(x, labels, reduction='max')  |  F.mse_loss(x, m)  |  F.mse_loss(i, i)
F.binary_cross_entropy(x, u)  |  F.binary_cross_entropy(u, pos)  |  F.binary_cross_entropy_with_logits(x, v)
F.huber_loss(x, y, delta=0.0)  |  F.smooth_l1_loss(x, y, beta=-1.0)
F.pad(x, (1,))  |  F.pad(v, (1, 1, 1, 1))  |  F.pad(x, (-3, -3))
F.pad(x, (4, 0), 'reflect')  |  F.pad(v, (1, 1), 'reflect')
F.pad(cube, (6, 0), 'circular')  |  F.pad(x, (1, 1), 'mirror')  |  F.pad(x, (1, 1), 'replicate', 1.0)
F.interpolate(image)  |  F.interpolate(image, 2, 2)  |  F.interpolate(x, 2)  |  F.interpolate(image, (2, 2, 2))
F.interpolate(image, 2, mode='linear')  |  F.interpolate(image, 2, align_corners=True)  |  F.interpolate(image, 0)
""")
