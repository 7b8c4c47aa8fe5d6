"""Calls of the top-level functions and of `Tensor`'s methods, on the operands that `side_by_side` names."""

from peers.side_by_side import programs

UNARY = [
    "abs",
    "neg",
    "sign",
    "floor",
    "ceil",
    "trunc",
    "round",
    "frac",
    "square",
    "reciprocal",
    "sqrt",
    "rsqrt",
    "exp",
    "exp2",
    "expm1",
    "log",
    "log2",
    "log10",
    "log1p",
    "sigmoid",
    "erf",
    "erfc",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "tanh",
    "asinh",
    "acosh",
    "atanh",
    "logical_not",
    "bitwise_not",
    "isnan",
    "isinf",
    "isfinite",
    "conj",
    "clone",
]

BINARY = [
    "add",
    "sub",
    "mul",
    "div",
    "true_divide",
    "floor_divide",
    "remainder",
    "fmod",
    "pow",
    "maximum",
    "minimum",
    "atan2",
    "hypot",
    "copysign",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "bitwise_left_shift",
    "bitwise_right_shift",
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
    "logical_and",
    "logical_or",
    "logical_xor",
]

OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "==", "<", ">="]

REDUCTIONS = [
    "sum",
    "prod",
    "mean",
    "amax",
    "amin",
    "argmax",
    "argmin",
    "max",
    "min",
    "any",
    "all",
    "var",
    "std",
    "logsumexp",
    "count_nonzero",
]

PROGRAMS = programs("""
t.add(x, v, alpha=2.5)  |  t.sub(i, j, alpha=3)  |  t.add(h, 2, alpha=0.5)  |  t.add(b, b, alpha=True)  |  t.add(2, 3)
t.div(i, j, rounding_mode='floor')  |  t.div(i, j, rounding_mode='trunc')  |  t.div(x, v, rounding_mode='trunc')
x ** 2  |  x ** 3  |  x ** -1  |  x ** -2  |  u ** 0.5  |  u ** -0.5
x ** 1  |  kinks ** 0  |  u ** 1.7  |  2 ** x  |  i ** 2
kinks.abs() ** kinks.abs()  |  i ** 0.5  |  i ** j  |  x.round(decimals=1)
(x * 100).round(decimals=-1)  |  -x  |  ~b  |  abs(i)
t.addcmul(x, y, v, value=0.3)  |  t.addcdiv(x, y, pos, value=-2)  |  t.addcmul(i, i, j, value=2)  |  t.lerp(x, y, 0.7)
t.lerp(x, v, u)  |  kinks.clamp(-1, 3)  |  x.clamp(max=v)
x.clamp(y, z)  |  i.clamp(0.5)  |  i.clip(-1, 2)  |  x.clamp(1, -1)
kinks.clamp_min(0)  |  kinks.clamp_max(0.5)  |  h.clamp(-0.3, 0.3)  |  odd.detach().clamp(0, 1)  |  x.clamp(s)
t.maximum(kinks, kinks.flip(0))  |  x.max(y)  |  t.min(x, v)
kinks.abs()  |  kinks.amax()  |  kinks.max()  |  kinks.max(0)
x.masked_fill(b, -INF)  |  x.masked_fill(b[0], s)  |  i.masked_fill(b, 2.7)
b.masked_fill(b[0], 0)  |  xt.masked_fill(b, 1)
v.masked_fill(b, 1.0)  |  t.where(b, x, v)  |  t.where(b, 1.0, 0)
t.where(b, i, 0.5)  |  x.where(b, s)  |  t.where(b)
t.isclose(x, x + 1e-7)  |  t.isclose(odd, odd, equal_nan=True)  |  t.allclose(x, y)  |  t.equal(i, i)  |  t.equal(x, v)
t.isclose(i, i + 1, atol=1)  |  t.complex(x, y).abs()
t.complex(x, y).conj().imag * 1  |  (t.complex(x, y) * 2j).real * 1
cube.sum((0, 2))  |  cube.sum([], True)  |  i.sum(dtype=t.float32)
f.sum(0, dtype=t.float64)  |  i.mean(dtype=t.float64)
kinks.prod()  |  kinks[5:].prod()  |  cube.var((0, 2), correction=0)
x.var(False)  |  x.std(1, False, True)  |  col.var(1)
(x * 0).std(1)  |  odd.detach().logsumexp(0)  |  x.sum(axis=1, keepdims=True)
x.argmax(keepdim=True)  |  x.max(dim=1).indices
x.norm()  |  x.norm(1, 0)  |  x.norm(INF, 1, True)  |  x.norm(-INF)
(x * b).norm(3, 1)  |  (x * b).norm(dim=1)  |  x.norm(0)
u.norm(-1.5)  |  t.norm(h)  |  e.norm()  |  x.cumsum(0)
i.cumsum(1)  |  b.cumsum(-1)  |  kinks.cumprod(0)  |  x.cumprod(1)
s.cumsum(0)  |  e.cumsum(0)  |  h.cumsum(1)  |  xt.cumsum(1)  |  j.cumprod(0, dtype=t.float32)
x.sort()  |  t.sort(i, dim=0, descending=True, stable=True)
odd.sort()  |  s.sort()  |  e.sort()  |  x.argsort(0)  |  x.topk(2)
x.topk(1, 0, False)  |  x.topk(0)  |  s.topk(1)  |  b.sort(stable=True)
x @ m  |  v @ m  |  x @ v  |  v @ w  |  x @ cube  |  cube.mT @ v
v @ cube  |  image[:, :1].mT @ cube2[:, None, :].mT  |  i @ i.t()
e @ m  |  e.t() @ e  |  h @ h.t()  |  cube[:1].mT @ cube2
t.mm(xt, m)  |  t.mv(x, v)  |  v.dot(w)  |  t.bmm(cube, cube2.mT)
t.outer(v, w)  |  t.addmm(m[0], x, m)  |  t.addmm(col, x, m, beta=0.5, alpha=2)
t.addmm(col * NAN, x, m, beta=0).detach()
x.reshape(2, -1)  |  xt.reshape(-1)  |  x.view(6, 2)  |  e.reshape(2, 0, 2)  |  s.view(1, 1)  |  f.view(t.int32)
x.view_as(m[:, :3])  |  xt.reshape_as(xt.t())  |  image.flatten(1, 2)
s.flatten()  |  x.unflatten(1, (2, -1))  |  col.squeeze()
col.squeeze((0, 1))  |  s.squeeze(0)  |  xt.unsqueeze(1)
cube.permute(2, 0, 1)  |  t.permute(s, ())  |  cube.transpose(0, -1)
v.t()  |  x.T  |  image.movedim(1, -1)  |  t.movedim(image, (0, 1), (2, 0))  |  col.expand(2, -1, 4)  |  v.expand_as(x)
t.broadcast_to(s, (2,))  |  t.broadcast_tensors(col, v)  |  x.select(1, -1)  |  x.narrow(1, -3, 2)  |  x.narrow(0, 3, 0)
x.split(3, 1)  |  x.split([1, 0, 2])  |  e.split(2)  |  m.chunk(3, 1)
e.chunk(2)  |  x.unbind(1)  |  m.unfold(1, 3, 2)  |  list(x)
xt.contiguous()  |  x[:, ::2].clone()  |  xt.float()  |  x.long()
x.bool()  |  i.half()  |  x.to(h)  |  x.type_as(j)  |  x.to(t.bfloat16)
t.cat([x, y], 1)  |  t.cat([x, i, e])  |  t.cat([v[:0], x], 1)
t.cat((xt, xt))  |  t.stack([x, y], -1)  |  t.stack([s, s])
x.flip(0, 1)  |  t.flip(xt, [1])  |  s.flip(0)  |  x.repeat(2, 1, 3)
v.repeat(0)  |  x.tril()  |  cube.triu(1)  |  b.tril(-1)  |  xt.triu()
x.gather(1, picks)  |  x.gather(0, picks[:2, :1])  |  s.gather(0, n * 0)
x.scatter(1, picks, y[:, :2])  |  x.scatter(1, picks[:2], 2.0)
x.scatter_add(1, picks * 0, y[:, 2:])  |  x.scatter_(1, picks, y.detach())
x.index_select(1, rows)  |  x.index_select(0, n)  |  x.gather(1, picks[:0])
x.index_add(0, rows, m[:, :4], alpha=2)  |  x.index_put((labels % 3,), v, True)
x.masked_select(b[0])  |  i.nonzero().contiguous()
t.nonzero(b, as_tuple=True)[1].contiguous()  |  n.nonzero()  |  e.nonzero()
x[1]  |  x[-1, 2]  |  x[1:, ::3]  |  x[None, ..., None]  |  x[5:]
s[...]  |  s[None]  |  x[()]  |  x[n]  |  x[:, n:]  |  x[np.int64(1)]
x[rows]  |  x[:, rows]  |  x[[0, -1], [1, 3]]  |  x[b]  |  x[b[:, 0]]
x[:, b[0]]  |  cube[[0, 1], :, [2, 4]]  |  cube[0, :, rows]
image[:, picks, 1]  |  image[:, rows, None, rows]  |  image[..., rows[:, None], rows]
x[True]  |  x[False]  |  x[[]]  |  x[1, True]
x[np.array([1, 0])]  |  x[[True, False, True]]  |  x[rows.int()]
e[:, rows]  |  s[s > 9]  |  image[1, rows, :, 2]  |  x[b, None]
x[1] = v; x  |  x[:, 1:3] = s; x  |  x[0, 0] = 5; x  |  x[labels % 3, labels] = v[:3]; x  |  x[b] = 0; x  |  x[b] = s; x
x[b] = x[b] * 2; x  |  x[:, b[0]] = col; x  |  x[1:] += v; x
x[[2, 0]] *= v; x  |  x[0] = v[None, None]; x  |  i[0] = 2.9; i
i[1] = v.detach(); i  |  b[0] = 2; b  |  x[...] = i; x
x[False] = 1.0; x  |  x.t()[1].mul_(col[:, 0]); x  |  s[...] = 1.0; s
x += v; x  |  x -= 2; x  |  x *= y; x  |  x /= pos; x  |  u **= 2; u
i //= 2; i  |  i %= j; i  |  b ^= b[0].clone(); b  |  f += x; f  |  i <<= 1; i
x.add_(y, alpha=2)  |  x.exp_()  |  x.sigmoid_()  |  x.clamp_(0, 1)
x.masked_fill_(b, 0)  |  x.addcmul_(y, z)  |  x.lerp_(y, 0.1)  |  x.tril_()
x.copy_(v)  |  x.fill_(s)  |  x.zero_()  |  x.cumsum_(1)  |  i.lt_(1)
x.mul_(x.detach().clone())  |  x.addmm_(y, m[:, :4])
t.add(i, j, out=i.new_empty(0))  |  t.sum(i, 0, out=rows)
t.max(i, 0, out=(rows, rows.clone()))  |  t.mul(i, 2, out=x.detach())
t.zeros(2, 3)  |  t.ones((2,), dtype=t.bool)  |  t.full((2,), 3)
t.full((), 2.5)  |  t.zeros_like(xt)  |  t.full_like(i, 2.9)  |  t.eye(2, 3)
i.new_ones(2)  |  h.new_full((2,), 0.1)  |  x.new_tensor([1, 2])  |  t.arange(4)
t.arange(1, 0, -0.3)  |  t.arange(2, 2)  |  t.linspace(0, 1, 7)
t.linspace(2, 3, 1)  |  t.linspace(0, 10, 4, dtype=t.int64)  |  t.tensor([[1, 2.5]])
t.tensor([True, 2])  |  t.tensor([])  |  t.as_tensor(3)
x * np.float32(2)  |  np.float64(2) * f  |  np.int64(3) - i  |  f + s  |  j + n
h * s  |  u8 + 1  |  u8 - j  |  u8 < 100  |  h + bf  |  b + b  |  +x
""")

ERRORS = programs("""
x + m  |  x + 'a'  |  b - b  |  -b  |  x & y  |  i ** -1  |  i // 0
i % (j * 0)  |  t.add(i, i, alpha=0.5)  |  t.exp(2.0)  |  t.sum([1, 2])
t.div(x, y, rounding_mode='up')  |  i.add_(0.5)  |  i.div_(2)
v.add_(x)  |  col.expand(3, 4).add_(1)  |  x.clamp()  |  i.exp_()
t.where(i, x, y)  |  x.masked_fill(i, 0)  |  x.masked_fill(b, v)
v.masked_fill_(b, 0)  |  t.isclose(x, f)  |  x.fill_(v)  |  v.copy_(x)
x.sum(2)  |  x.sum((0, 0))  |  i.mean()  |  i.var()  |  i.norm()  |  e.max()
e.amax(0)  |  e.argmax()  |  e.max(0)  |  x.cumsum(2)  |  x.topk(5)
x @ y  |  s @ v  |  f @ m  |  t.mm(cube, m)  |  v.dot(w[:3])
t.bmm(cube, cube2)  |  t.outer(x, v)  |  image[:, :3].mT @ image[:, :2]
x.reshape(5)  |  x.reshape(-1, -1)  |  e.reshape(-1, 0)  |  xt.view(-1)
x.view(2.0, 6)  |  x.permute(0, 0)  |  x.permute(0)  |  cube.t()
x.transpose(0, 2)  |  x.unsqueeze(4)  |  x.squeeze(2)  |  x.flatten(1, 0)
x.unflatten(1, (3, 2))  |  x.expand(3, 5)  |  x.expand(4)  |  v.mT
x.select(0, 3)  |  x.narrow(1, 2, 3)  |  x.narrow(1, 5, 0)  |  x.split([1, 1])
x.split(0)  |  x.chunk(0)  |  s.unbind()  |  x.unfold(1, 5, 1)
t.cat([x, m])  |  t.cat([])  |  t.cat([s, s])  |  t.cat([x, v])  |  t.cat(x)
t.stack([x, m])  |  t.stack([])  |  x.repeat(2)  |  v.tril()  |  x.flip(0, 0)
x.gather(1, picks + 2)  |  x.gather(1, picks - 1)  |  x.gather(1, rows)
x.gather(1, y)  |  x.scatter(1, picks + 2, y)  |  x.scatter(1, picks, f)
x.index_select(0, rows + 1)  |  x.index_select(0, picks)
x.index_add(0, rows, y)  |  x.index_add(0, rows, v)  |  x.masked_select(i)
x[3]  |  x[0, 0, 0]  |  x[rows + 1]  |  x[::-1]  |  x[::0]  |  x[1.0]
x[v]  |  x[b[0]]  |  x[rows, labels]  |  s[0]  |  x[1.5:]  |  e[rows]
x[0] = y; x  |  x[rows] = y; x  |  x[b] = v; x  |  x[rows + 1] = 0; x
x[0] = 'a'; x  |  u8[0] = 300; u8  |  u8.fill_(256)
t.zeros(-1)  |  t.empty(2, -1)  |  t.arange(0, 1, 0)  |  t.arange(3, 1)
t.linspace(0, 1, -1)  |  t.eye(-1)  |  t.tensor([[1], [1, 2]])  |  t.tensor('a')
t.full((1,), 300, dtype=t.int8)  |  t.zeros(2, dtype=t.int64, requires_grad=True)  |  x.item()  |  bool(x)  |  len(s)
""")
