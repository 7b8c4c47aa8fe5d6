import pytest
from peers.side_by_side import compare, compare_error, programs

PROGRAMS = programs("""
t.pi, t.e, t.inf, x[t.newaxis]  |  t.multiply(x, v), x.divide(2, rounding_mode="floor"), x.subtract(y, alpha=2)
t.arctan2(x, y), u.arccos(), t.negative(x), x.fix(), t.absolute(c), t.ger(v, w)  |  x.greater_(y), y.multiply_(2)
t.less(x, 0), t.not_equal(i, j), i.less_equal(2), t.greater_equal(x, v)  |  t.exp_(x), t.clip_(y, 0, 1), t.fill_(z, 2)
t.rsub(x, v, alpha=3), t.rsub(i, 1), x.__rdiv__(2), x.__div__(v)  |  t.heaviside(kinks.detach(), s.detach())
t.gcd(i * 30, j * 14), t.lcm(i, j), u8.gcd(u8 // 2), t.gcd(n * 701408733, n * 433494437)  |  i.lcm_(j)
t.signbit(-kinks), t.signbit(i), t.signbit(u8), t.signbit(b), h.signbit()
t.nextafter(x, v)  |  t.nextafter(f, fv) - f == 0, (h.nextafter(-h) - h) * 999, (bf.nextafter(bf * 2) - bf) * 99
a = odd.detach(); t.nextafter(a, a[:, None]) == a, t.nextafter(a, a[:, None]).isfinite()
str(t.result_type(i, 2.5))[-7:], str(t.result_type(h, s))[-7:], str(t.result_type(1, 2))[-5:], t.is_nonzero(s)
x.add_(2, y), t.sub(y, 3, z)  |  x.addcmul_(2, y, z), t.addcdiv(y, 0.5, z, u)  |  x.addcmul_(y, z, value=s.detach())
t.addmm(v, x.T, y, beta=2, alpha=3), t.addmm(2, v, 3, x.T, y), (x.T @ z).addmm_(2, 3, x.T, y), t.addmm(2, v, x.T, y)
t.addmm(v * NAN, x.T, y, beta=0).sum()  |  t.addmm(i[0], i.T, i, beta=2.5)  |  t.addmv(s, x, v, alpha=2)
t.baddbmm(v, cube, cube2.mT, beta=0.5), t.addbmm(v, cube, cube2.mT, alpha=2)  |  t.addr(c, c[:, 0], cv, beta=1j)
t.addr(b, b[:, 0], b[2], alpha=False)  |  t.chain_matmul(x, m, m.T), t.chain_matmul(x)  |  t.trace(input=x)
t.cdist(x, cube.mT), t.cdist(x, y, 1), t.cdist(x, y, 0.5), t.cdist(x, y, INF)  |  t.cdist(x, x), t.cdist(e, x)
t.cdist(x, y, compute_mode="use_mm_for_euclid_dist")  |  t.dist(x, v), x.dist(y, 3), t.dist(c, c2)
t.renorm(x, 2, 0, 1.5), t.renorm(cube, 1, -1, 6), c.renorm_(2, 1, 2)
t.var_mean(x, 1, keepdim=True)  |  t.std_mean(x, False)  |  t.std_mean(c, axis=0, correction=0)
t.aminmax(x, dim=1, keepdim=True)  |  i.aminmax().max  |  t.max(x, other=v), x.min(other=y)
t.sum(b, 1, dtype=t.bool), t.prod(i, 1, dtype=t.bool), t.count_nonzero(i, axis=0), t.where(u8, v, w)
t.cov(x), t.cov(v), t.cov(c, correction=0), t.corrcoef(x), t.corrcoef(c), t.corrcoef(v)  |  t.cov(i)
t.cov(x, fweights=rows), t.cov(x, aweights=pos), t.cov(x, correction=2, fweights=rows, aweights=pos)
t.trapezoid(x), t.trapz(x, v), t.trapezoid(x, y, dim=0), t.trapezoid(i, dx=3), t.cumulative_trapezoid(x, v)
t.gradient(x)  |  t.gradient(x, spacing=[pos.cumsum(0)], dim=[1], edge_order=2)  |  t.gradient(i, spacing=2, dim=1)
t.logcumsumexp(cube, 2), x.logcumsumexp(0), t.logcumsumexp(s, 0), t.logcumsumexp(c, 1)  |  t.logcumsumexp(far, 0)
t.logcumsumexp(odd.detach(), 0), t.logcumsumexp(h.detach(), 1)  |  x.softmax(axis=0), t.log_softmax(x, axis=1)
x.cumsum_(axis=1), t.linalg.norm(input=y), t.det(input=x.T @ y + v), t.sum(a=z)  |  t.vander(rows, 3), t.vander(rows)
(i.to(t.int8) * 9)[0] @ (i.to(t.int8) * 7)[0]  |  t.frobenius_norm(x, 1), t.nuclear_norm(x)
U, S, V = t.svd_lowrank(x, 3); U * S @ V.T, S  |  t.pca_lowrank(m.T, 4)[1]
t.fake_quantize_per_tensor_affine(f, 0.1, 2, -8, 7)  |  t.fake_quantize_per_channel_affine(f, fv.detach(), j, 1, -3, 5)
t._foreach_add([x, v], [y, w], alpha=2)  |  t._foreach_mul([x, v], [2, 3])  |  t._foreach_pow(2, [x, v])
i.apply_(abs), (i + 1).map_(i[0], max), (i + 2).map2_(i[0], i[1], min)  |  t.diag_embed(x, 1, 0, 2)
q = t.quasirandom.SobolEngine(7); q.draw(3), q.fast_forward(5).draw_base2(3), q.reset().fast_forward(2).draw()
x.any(()), b.all([]), x.sum(dim=n - 1), x.norm(2, 1, True, t.float64), u8.is_signed(), t.is_signed(x)
t.hann_window(4, layout=t.strided), t.kaiser_window(4, layout=t.strided), t.fft.fftfreq(4, layout=t.strided)
t._foreach_norm([x, v], ord=1)  |  t._foreach_max([x, v])  |  t._foreach_maximum([x, v], 0.25)
t._foreach_addcdiv_([x, v], [y, w], [u, pos], [2.0, 3.0]); x, v
t._foreach_sqrt_([u, pos]); u, pos
t._foreach_lerp_([x, v], [y, w], weight=0.25); x, v
t._foreach_copy_([i], [j]); t._foreach_zero_([j]); i, j
t._foreach_addcmul([x], [y], [z], value=3)  |  t._foreach_div([i, j], n)
t._foreach_addcmul([i], [i], [i], t.tensor([2]))
t.autograd.grad(x.sin() @ v, (x, v, w), y[:, :3], True, True, is_grads_batched=True, allow_unused=True)
t.autograd.grad((x * v).sum(), {"v": v}, create_graph=True)["v"]
""")

ERRORS = programs("""
t.gcd(x, x)  |  t.heaviside(x, f)  |  t.nextafter(i, i)  |  t.add(x, y, z)  |  t.is_nonzero(x)  |  t.addmm(m, x.T, y)
t.addmv(f, x, v)  |  t.addr(i, i[:, 0], i[0], beta=0.5)  |  t.addbmm(x, cube, cube)  |  t.cdist(x, m)
t.cdist(x, x, -1)
t.cdist(x, x, compute_mode="other")  |  t.cdist(i, i)  |  t.renorm(v, 2, 0, 1)  |  t.renorm(x, 0, 0, 1)  |  t.cov(cube)
t.cov(x, fweights=pos)  |  t.cov(x, aweights=-pos)  |  t.trapezoid(x, m[0])  |  t.trapezoid(x, v, dx=2)
t.gradient(col)  |  t.gradient(x, spacing=[1])  |  t.gradient(x, edge_order=3)  |  t.logcumsumexp(i, 0)
t.isclose(x, y, -1)  |  x.apply_(abs)  |  t.quasirandom.SobolEngine(0)
t._foreach_add([x], [x, x])  |  t._foreach_neg([])  |  t.sum(x, dim=0, axis=1)  |  t.pca_lowrank(x, 9)
t.signal.windows.hann(-1)  |  t.signal.windows.exponential(4, center=1)  |  t.signal.windows.gaussian(4, std=0)
""")

WINDOWS = ["bartlett", "blackman", "cosine", "exponential", "gaussian", "hamming", "hann", "kaiser", "nuttall"]


@pytest.mark.parametrize("program", PROGRAMS)
def test_values_and_gradients(program):
    compare(program)


@pytest.mark.parametrize("program", ERRORS)
def test_errors(program):
    compare_error(program)


@pytest.mark.parametrize("name", WINDOWS)
def test_windows(name):
    sizes = "[(0, True), (1, True), (6, True), (6, False)]"
    compare(f"list(map(lambda a, f=t.signal.windows.{name}: f(a[0], sym=a[1]), {sizes}))", order=0)
