"""Shapes, indices, creation, order and sets, side by side with PyTorch."""

import pytest
import torch
from peers.side_by_side import compare, compare_error, programs

import lamina

ARRANGING = """
t.atleast_1d(s)  |  t.atleast_2d(s, v, cube)  |  t.atleast_3d([s, v, x])  |  t.atleast_1d([])  |  xt.ravel()
t.hstack([v, s])  |  t.hstack([x, col])  |  t.vstack([v, x])  |  t.dstack([x, i])  |  t.column_stack([x, x[:, 0]])
t.concat([x, y], axis=1)  |  t.swapaxes(cube, 0, 2)  |  cube.swapdims(0, 1)  |  t.moveaxis(cube, 0, -1)
t.broadcast_shapes((3, 1), 4, (2, 1, 1))  |  cube.sum_to_size(4, 1)  |  t.block_diag(x, v, s, i, e)
x.tile(2)  |  t.tile(v, (2, 3))  |  x.fliplr()  |  v.flipud()
cube.rot90(1, (2, 1)), x.rot90(2), xt.rot90(0), x.rot90(-1)
x.diff(2)  |  t.diff(x, dim=0, prepend=y, append=z)  |  b.diff()  |  u8.diff()  |  v.diff(5)  |  c.diff(axis=0)
t.meshgrid(v, x[0, :2], s, indexing="xy")  |  t.meshgrid([v, w])  |  t.cartesian_prod(v, w, x[:, 0])
t.combinations(v, 3)  |  t.combinations(v, 2, True)  |  t.combinations(v, 5)  |  t.vander(v.detach(), 3)  |  t.vander(j)
x.tensor_split(3, 1)  |  x.tensor_split([3, 1, -1, 9], 1)  |  v.tensor_split(n)  |  x.hsplit(2)  |  x.vsplit([1])
cube.dsplit([2])  |  x.split_with_sizes([1, 2])  |  x.split(split_size=2)  |  s.unfold(0, 1, 1)
x.repeat_interleave(2, 1)  |  xt.repeat_interleave(n)  |  x.repeat_interleave(rows, 1, output_size=5)
t.repeat_interleave(rows.int())  |  e.repeat_interleave(rows[:0], 0)  |  t.stack(t.unravel_index(grid, (2, 1, 3)))
t.narrow_copy(xt, 1, 1, 2)  |  t.unbind_copy(x, 1)  |  t.slice_copy(x, 1, 1, None, 2)  |  t.view_copy(xt, (12,))
x.select_scatter(v, 0, 1)  |  x.slice_scatter(y[:, :2], 1, step=2)  |  xt.diagonal_scatter(v[:2], 2)
x.view(size=(4, 3))  |  v.expand(size=(2, 4))  |  v.repeat(repeats=(2, 1))  |  m.T.fill_diagonal_(0, wrap=True)
image[:, :2, :2, 0].fill_diagonal_(1)  |  cube.view(-1, 2).fill_diagonal_(7, wrap=True)
"""

STRIDING = """
x.as_strided((3, 2), (1, 1))  |  x[1:].as_strided((2, 2), (4, 3))  |  x.as_strided((3,), (2,), 1)
xt.as_strided((2, 3), (5, 1), 2)  |  i[2].as_strided((4,), (3,), 0)  |  c.as_strided((2, 2), (0, 3))
x.as_strided((2,), (5,)).mul_(y[0, :2]); x  |  view = x.as_strided((2, 2), (2, 1), 3); x.mul_(y); view
i.as_strided_scatter(labels, (3,), (5,))  |  x[1:].detach().as_strided_scatter(v[:2], (2,), (5,))
x.unsqueeze_(0).transpose_(0, 2).squeeze_(); x  |  x.t_(); x * m[:, :3]  |  x.as_strided_((2,), (3,), 1); x
row = x[1]; x.t_(); row.mul_(2); x, row  |  row = x[1]; x.t_(); x.mul_(m[:, :3]); x, row
plain = x.detach(); row = plain[1]; plain.t_(); row.copy_(v); plain, row  |  row = x[1]; row.unsqueeze_(1).mul_(3); x
i.resize_(2, 2); i  |  i[1].resize_(2, 3)  |  i.clone().resize_(5, 4)[:3]  |  i.resize_as_(picks)  |  x.resize(2, 6)
rows.set_(i); rows.add_(1); i, rows.is_set_to(i)  |  rows.set_(i.untyped_storage(), 1, (2, 2), (4, 2))  |  i.set_()
t.empty_strided((2, 3), (1, 4)).fill_(1)  |  t.empty_permuted((2, 3, 4), (1, 2, 0)).fill_(1)
i.new_empty_strided((2, 2), (1, 2)).zero_()
"""

LAYOUTS = """
t.detach(x) * y  |  t.detach_(x) * y
xt.tril()  |  xt.masked_fill(b, 1)  |  xt.sort(0)  |  xt.argsort()  |  x.diag_embed(1, 0, 1)  |  xt.scatter(1, picks, 2)
xt.index_add(0, n, y[:1])  |  xt.scatter_reduce(1, picks, y[:, :2], "amax")  |  n.byte().sum_to_size(())
last = image.contiguous(memory_format=t.channels_last); t.cat([last, last], 1), t.cat([last, image], 1)
"""

INDEXING = """
x[[[0, 1], [1, 2]]]  |  x[[slice(None), labels]]  |  x[[n, n]]  |  x[[..., None, 1]]  |  x[[[0, 1], [1, 2]]] = s; x
x[[0, 1]]  |  x[[]]  |  x[[[0, 1]] * 32]  |  x[[True, False, True]]  |  t.index_put_(x, (n,), v)
col.squeeze(axis=1)  |  col[None].squeeze(0, 2)  |  v.unsqueeze(axis=-1)  |  x.chunk(2, axis=1)  |  x.unbind(axis=1)
x.scatter_(axis=1, index=picks, value=1)  |  x.index_fill(axis=0, index=n, value=1)
xt.take(i)  |  x.take_along_dim(picks[:1], 1)  |  x.take_along_dim(picks)  |  b.nonzero()  |  i.argwhere()
b.nonzero_static(size=3)  |  b.nonzero_static(size=7, fill_value=9)  |  n.nonzero_static(size=2)
x.index_copy(1, labels, y[:, :3])  |  x.index_copy_(0, n, y[:1])  |  x.index_fill(0, rows, s)
xt.index_fill_(1, -labels, 2)  |  s.index_fill(0, n * 0, 1.5)  |  xt.put(labels, v[:3])  |  xt.put_(rows, v, True)
xt.masked_scatter(b, cube)  |  x.masked_scatter_(b[0], y)  |  c.masked_scatter(b, c2)  |  x.masked_scatter(b[1], e)
i.scatter_add(0, grid[:0], i)  |  i.scatter(1, picks * 0, 3, reduce="multiply")
i.scatter_(1, picks, -i, reduce="add")
"""

ORDER = """
i.cummax(1)  |  kinks.cummin(0)  |  image.cummax(2)  |  odd.flip(0).cummax(0)  |  odd.roll(3).cummin(0)  |  s.cummax(0)
x.kthvalue(2)  |  cube.kthvalue(4, 1, True)  |  xt.median(0)  |  kinks.median()  |  odd.median(0)  |  odd.nanmedian(0)
odd.median()  |  odd.nanmedian()  |  odd[-1:].repeat(3).nanmedian(0)  |  e.detach().median()  |  i.mode()
kinks.mode()
cube.quantile(pos, 1, True)  |  x.quantile(0.3)  |  odd.quantile(0.5)  |  odd.nanquantile(0.4)  |  x.msort()
x.quantile(pos, 1, interpolation="nearest")  |  x.quantile(0.4, 0, interpolation="midpoint")
t.median(v.detach(), 0, out=(v.new_empty(0), rows.new_empty(0)))
"""

SETS = """
t.searchsorted(kinks, x.round())  |  t.searchsorted(kinks, i, side="right", out_int32=True)  |  t.bucketize(odd, kinks)
t.searchsorted(x, y, sorter=x.argsort())  |  t.searchsorted(odd, odd)  |  t.searchsorted(v[:0], 1)
t.bucketize(2.5, u8)
t.isin(i, rows)  |  t.isin(2, i, invert=True)  |  t.isin(odd, t.cat([odd[-2:], cube.flatten()]))
t.isin(u8, rows[:0])
t.isin(i, (image * 2).long())  |  i.unique(return_inverse=True, return_counts=True)  |  odd.unique()  |  b.unique()
(image > 1).flatten(0, 2)[:, :5].unique(True, True, True, 0)  |  (cube > 1).unique(True, True, True, -1)
e.unique(True, True, True)  |  n.unique(True, True, True)  |  kinks.unique_consecutive(True, True)
b.unique_consecutive(True, True, 0)  |  rows.bincount(v, 6)  |  u8.bincount()  |  rows[:0].bincount(minlength=2)
x.histc(5)  |  kinks.histc(4, -3, 3)  |  s.histc(3)  |  kinks.histogram(4)  |  odd.histogram(kinks.unique())
x.histogram(3, range=(-1, 1), weight=u, density=True)
hist, edges = t.histogramdd(cube[..., :2], [2, 3]); (hist, *edges)
"""

CREATION = """
t.logspace(-1, 2, 5)  |  t.logspace(0, 4, 3, 2, dtype=t.int32)  |  t.logspace(0, 1j, 3)  |  t.range(1, 3, 0.5)
t.linspace(4.3, -3, 9, dtype=t.int64)  |  t.arange(0.5, 5.2, 1.5, dtype=t.int64)
t.arange(0.5, 5.2, 1.5, dtype=t.int32)
t.scalar_tensor(3)  |  t.tril_indices(4, 3, -1)  |  t.triu_indices(3, 5, 2, dtype=t.int32)  |  t.triu_indices(4, 2, -9)
t.asarray([1, 2.5])  |  t.asarray(np.float64(2))  |  t.asarray(x, copy=True)  |  t.asarray(b"\\0\\1", dtype=t.int16)
array = np.ones(2); t.asarray(array, copy=False).add_(1); array.tolist()
memory = bytearray(9); t.frombuffer(memory, dtype=t.int16, count=2, offset=2).fill_(258); list(memory)
"""

ERRORS = """
t.meshgrid(v, j)  |  t.meshgrid(x)  |  t.meshgrid(v, indexing="z")  |  t.hstack([])  |  x.hsplit(3)  |  v.fliplr()
x.rot90(1, (0, -2))  |  s.diff()  |  x.sum_to_size(2, 4)  |  t.broadcast_shapes((2,), (3,))  |  x.tensor_split(0)
v.repeat_interleave(j)  |  v.repeat_interleave(labels)  |  v.repeat_interleave(rows, output_size=4)  |  v.take(i)
x.as_strided((4, 4), (4, 1))  |  x.as_strided((2,), (-1,))  |  x.resize_(2)  |  x.select_scatter(v[:2], 0, 0)
x.masked_scatter(b, v)  |  x.masked_scatter(b, f)  |  x.index_copy(0, rows, y)  |  x.index_fill(0, labels, 1)
x.scatter_reduce(1, picks, y, "median")  |  x.scatter_reduce(0, picks, y, "amax")  |  v.put(rows, x)  |  v.kthvalue(5)
e.median(0)  |  x.quantile(2.0)  |  x.quantile(s * 0 - 1)  |  i.quantile(0.5)  |  c.cummax(0)  |  t.searchsorted(x, v)
t.searchsorted(v, v, side="left", right=True)  |  j.bincount()  |  v.bincount()  |  odd.histc()  |  x.histc(2, 1, 0)
x.histogram(0)  |  t.asarray([1], copy=False)  |  t.frombuffer(b"abc", dtype=t.int16)
t.arange(0, 2, 0.5, dtype=t.int64)
x.detach().requires_grad_().t_()
"""


@pytest.mark.parametrize("program", programs(ARRANGING + STRIDING + LAYOUTS + INDEXING + ORDER + CREATION))
def test_values_and_gradients(program):
    compare(program)


@pytest.mark.parametrize("program", programs(SETS))
def test_values(program):
    compare(program, order=0)


@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amax", "amin"])
def test_reducing_scatters(reduce, include_self):
    options = f"{reduce!r}, include_self={include_self}"
    compare(f"x.scatter_reduce(1, grid, m[:2], {options})")
    compare(f"x.scatter_reduce_(1, grid, m[:2], {options})")
    compare(f"i.scatter_reduce(0, picks % 2, -i, {options})")
    compare(f"v.scatter_reduce(0, t.cat([rows, rows]), kinks[3:], {options})")
    compare(f"v.scatter_reduce(0, t.cat([rows, rows]), odd, {options})", order=0)
    if reduce != "sum":
        compare(f"x.index_reduce(0, rows, m[:, :4], {options})")


@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "max", "min"])
def test_segments(reduce):
    compare(f"t.segment_reduce(cube[0].T, {reduce!r}, lengths=rows)")
    compare(f"t.segment_reduce(cube, {reduce!r}, offsets=grid.sort().values, axis=1, initial=0.5)")


@pytest.mark.parametrize("program", programs(ERRORS))
def test_errors(program):
    compare_error(program)


def test_return_types_have_the_same_fields():
    for name in set(lamina.return_types.__all__) - {"all_return_types"}:
        assert getattr(lamina.return_types, name)._fields == getattr(torch.return_types, name).__match_args__
