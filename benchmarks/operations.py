"""Every function, with its counterpart in PyTorch, as expressions over named operands."""

import re

import numpy as np

MATRIX, IMAGES = (512, 1024), (16, 32, 32, 32)


def _normal(*shape, dtype=np.float32):
    return lambda rng: rng.standard_normal(shape).astype(dtype)


def _uniform(low, high, *shape):
    return lambda rng: rng.uniform(low, high, shape).astype(np.float32)


def _below(count, *shape):
    return lambda rng: rng.integers(count, size=shape, dtype=np.int32)


def _definite(*shape):
    def make(rng):
        x = _normal(*shape)(rng) / shape[-1]
        return x @ x.mT + np.eye(shape[-1], dtype=np.float32)

    return make


# Operands get gradients, unless they are integers or masks, or their names are in capitals.
OPERANDS = {
    **dict.fromkeys(["x", "y", "z"], _normal(*MATRIX)),
    **dict.fromkeys(["p", "q"], _uniform(0.1, 0.9, *MATRIX)),
    "near1": _uniform(0.99, 1.01, *MATRIX),
    **dict.fromkeys(["row", "row2"], _normal(1024)),
    "half": _normal(*MATRIX, dtype=np.float16),
    "half_row": _normal(1, 1024, dtype=np.float16),
    "w": _normal(256, 1024),
    "square": _definite(256, 256),
    "squares": _definite(256, 16, 16),
    **dict.fromkeys(["a", "b"], _normal(64, 64, 128)),
    "heads": _normal(4, 8, 256, 32),
    "images": _normal(*IMAGES),
    "signal": _normal(16, 32, 1024),
    "volume": _normal(4, 32, 16, 16, 16),
    **dict.fromkeys(["c", "c2"], _normal(32)),
    "C": _uniform(0.5, 1.5, 32),
    "w1": _normal(32, 32, 3),
    "w2": _normal(32, 32, 3, 3),
    "w3": _normal(32, 32, 3, 3, 3),
    "wd": _normal(1, 32, 3, 3),
    "wb": _normal(64, 64, 32),
    "grid": _uniform(-1, 1, 16, 2, 32, 32),
    "theta": _normal(16, 2, 3),
    "state": _normal(512, 256),
    "frames": _normal(100, 16, 64),
    "h0": _normal(1, 16, 64),
    "u": _uniform(-0.1, 0.1, 64, 64),
    "v": _normal(64),
    "spelling": lambda rng: 1 + _below(63, 16, 20)(rng),
    "mask": lambda rng: rng.random(MATRIX) < 0.5,
    "labels": _below(1024, 512),
    "ids": _below(512, 1024),
    "places": _below(1024, *MATRIX),
    "bits": _below(2, *MATRIX),
    "same": _below(2, 512),
    "order": lambda rng: rng.permutation(512).astype(np.int32),
}


def _alike(names, operands, module="torch"):
    """Rows for functions of one spelling, or of two that are joined by a colon."""
    pairs = [(name.split(":") * 2)[:2] for name in names.split()]
    return {ours: (f"F.{ours}({operands})", f"{module}.{its}({operands})") for ours, its in pairs}


# In PyTorch's expressions, F is torch.nn.functional.
OPERATIONS = {
    **_alike("exp expm1 sin cos tan sinh cosh arctan square absolute ceil floor fix sign", "x"),
    **_alike("sigmoid tanh erf erfc sum mean var max min flatten", "x"),
    **_alike("log log2 log10 log1p sqrt rsqrt arcsin arccos arctanh lgamma digamma erfinv", "p"),
    **_alike("erfcx ndtr log_ndtr", "x", "torch.special"),
    **_alike("ndtri", "p", "torch.special"),
    **_alike("relu relu6 elu selu gelu silu softplus leaky_relu", "x", "F"),
    **_alike("hard_sigmoid:hardsigmoid", "x", "F"),
    **_alike("add maximum minimum arctan2", "x, y"),
    **_alike("softmax log_softmax cumsum logsumexp argmax argmin expand_dims:unsqueeze", "x, 1"),
    **_alike("cumprod prod", "near1, 1"),
    **_alike("fliplr flipud diagonal", "x"),
    **_alike("swapaxes moveaxis", "a, 0, 2"),
    **_alike("concat stack", "[x, y], 1"),
    **_alike("hstack vstack dstack", "[x, y]"),
    **_alike("det inv cholesky", "square", "torch.linalg"),
    **_alike("batch_det:det batch_inv:inv", "squares", "torch.linalg"),
    **_alike("mean_squared_error:mse_loss mean_absolute_error:l1_loss", "x, y", "F"),
    **_alike("polygamma", "1, p"),
    **_alike("fmod", "x, p"),
    **_alike("clip", "x, -1.0, 1.0"),
    **_alike("where", "mask, x, y"),
    **_alike("topk", "x, 10"),
    **_alike("tile", "x, (2, 2)"),
    **_alike("reshape", "a, (128, -1)"),
    **_alike("broadcast_to", "row, (512, 1024)"),
    **_alike("as_strided", "x, (500, 500), (1024, 2), 3"),
    **_alike("einsum", "'bij,bkj->bik', a, b"),
    **_alike("tensordot", "a, b, ([0, 1], [0, 1])"),
    **_alike("linear", "x, w", "F"),
    **_alike("prelu", "images, c", "F"),
    **_alike("dropout", "x, 0.1", "F"),
    **_alike("normalize gumbel_softmax", "x", "F"),
    **_alike("scaled_dot_product_attention", "heads, heads, heads", "F"),
    **_alike("softmax_cross_entropy:cross_entropy", "x, labels", "F"),
    **_alike("embed_id:embedding", "ids, x", "F"),
    **_alike("convolution_1d:conv1d deconvolution_1d:conv_transpose1d", "signal, w1", "F"),
    **_alike("convolution_2d:conv2d deconvolution_2d:conv_transpose2d", "images, w2", "F"),
    **_alike("convolution_3d:conv3d deconvolution_3d:conv_transpose3d", "volume, w3", "F"),
    **_alike("max_pooling_1d:max_pool1d average_pooling_1d:avg_pool1d", "signal, 2", "F"),
    **_alike("max_pooling_2d:max_pool2d average_pooling_2d:avg_pool2d", "images, 2", "F"),
    **_alike("max_pooling_3d:max_pool3d average_pooling_3d:avg_pool3d", "volume, 2", "F"),
    **_alike("depth2space:pixel_shuffle space2depth:pixel_unshuffle", "images, 2", "F"),
    **_alike("im2col:unfold", "images, 3", "F"),
    **_alike("local_response_normalization:local_response_norm", "images, 5", "F"),
    **{text: (text, text) for text in ("x - y", "x * y", "x / p", "x * 2.0", "x * row", "-x")},
    **{text: (text, text) for text in ("x ** 2", "p ** 1.7", "p ** x", "2.0 ** x", "1 / p")},
    "get_item": ("x[:, 100:900]",) * 2,
    "get_item by an array": ("x[ids]",) * 2,
    "get_item by a mask": ("x[mask]",) * 2,
    "sum of columns": ("F.sum(x, 0)", "x.sum(0)"),
    "max of rows": ("F.max(x, 1)", "x.amax(1)"),
    "softmax of channels": ("F.softmax(images, 1)", "images.softmax(1)"),
    "cast": ("F.cast(x, 'float16')", "x.half()"),
    "cast from float16": ("F.cast(half, 'float32')", "half.float()"),
    "cast to float64": ("F.cast(x, 'float64')", "x.double()"),
    "linear of a float16 row": ("F.linear(half_row, half)", "F.linear(half_row, half)"),
    "relu in float16": ("F.relu(half)",) * 2,
    "add in float16": ("half + half",) * 2,
    "matmul": ("F.matmul(a, b, transb=True)", "a @ b.mT"),
    "max pooling of a whole axis": ("F.max_pooling_1d(signal, 1024)", "F.max_pool1d(signal, 1024)"),
    "average pooling of whole images": (
        "F.average_pooling_2d(F.reshape(images, (2, 16, 128, 128)), 128)",
        "F.avg_pool2d(images.reshape(2, 16, 128, 128), 128)",
    ),
    "clipped_relu": ("F.clipped_relu(x, 2.0)", "x.clamp(0, 2)"),
    "crelu": ("F.crelu(x)", "torch.cat([x, -x], 1).relu()"),
    "maxout": ("F.maxout(x, 4)", "x.reshape(512, -1, 4).amax(2)"),
    "rrelu": ("F.rrelu(x)", "F.rrelu(x, training=True)"),
    "swish": ("F.swish(x, row)", "x * (x * row).sigmoid()"),
    "flip": ("F.flip(a, 1)", "a.flip(1)"),
    "transpose": ("F.transpose(x)", "x.T"),
    "sum_to": ("F.sum_to(x, (512, 1))", "x.sum_to_size(512, 1)"),
    "compare": ("F.compare(x, '<', y)", "x < y"),
    "separate": ("F.separate(a)", "a.unbind()"),
    "split_axis": ("F.split_axis(x, 4, 1)", "x.chunk(4, 1)"),
    "pad": ("F.pad(x, 2, 'constant')", "F.pad(x, (2, 2, 2, 2))"),
    "pad by reflection": (
        "F.pad(images, [(0, 0), (0, 0), (2, 2), (2, 2)], 'reflect')",
        "F.pad(images, (2, 2, 2, 2), 'reflect')",
    ),
    "permutate": ("F.permutate(x, order)", "x[order]"),
    "scatter_add": ("F.scatter_add(x, order, y)", "x.index_add(0, order, y)"),
    "repeat": ("F.repeat(x, 2, 1)", "x.repeat_interleave(2, 1)"),
    "select_item": ("F.select_item(x, labels)", "x.gather(1, labels[:, None])"),
    "take_along_axis": ("F.take_along_axis(x, places, 1)", "x.gather(1, places)"),
    "pad_sequence": ("F.pad_sequence([x, w, y])", "nn.utils.rnn.pad_sequence([x, w, y], True)"),
    "transpose_sequence": (
        "F.transpose_sequence(F.separate(a))", "torch.stack(a.unbind(), 1).unbind()"
    ),
    "bilinear": (
        "F.bilinear(x[:, :64], y[:, :64], wb)",
        "F.bilinear(x[:, :64], y[:, :64], wb.permute(2, 0, 1))",
    ),
    "depthwise_convolution_2d": (
        "F.depthwise_convolution_2d(images, wd)", "F.conv2d(images, wd.transpose(0, 1), groups=32)"
    ),
    "dilated_convolution_2d": (
        "F.dilated_convolution_2d(images, w2, dilate=2)", "F.conv2d(images, w2, dilation=2)"
    ),
    "accuracy": ("F.accuracy(x, labels)", "(x.argmax(1) == labels).float().mean()"),
    "binary_accuracy": ("F.binary_accuracy(x, bits)", "((x >= 0) == bits).float().mean()"),
    "resize_images": (
        "F.resize_images(images, (64, 64))",
        "F.interpolate(images, 64, mode='bilinear', align_corners=True)",
    ),
    "unpooling_2d": ("F.unpooling_2d(images, 2, cover_all=False)", "F.interpolate(images, 64)"),
    "spatial_pyramid_pooling_2d": (
        "F.spatial_pyramid_pooling_2d(images, 3, 'max')",
        "torch.cat([F.adaptive_max_pool2d(images, n).flatten(1) for n in (1, 2, 4)], 1)",
    ),
    "spatial_transformer_grid": (
        "F.spatial_transformer_grid(theta, (128, 128))",
        "F.affine_grid(theta, (16, 1, 128, 128), True)",
    ),
    "spatial_transformer_sampler": (
        "F.spatial_transformer_sampler(images, grid)",
        "F.grid_sample(images, grid.permute(0, 2, 3, 1), align_corners=True)",
    ),
    "sigmoid_cross_entropy": (
        "F.sigmoid_cross_entropy(x, bits)", "F.binary_cross_entropy_with_logits(x, bits.float())"
    ),
    "bernoulli_nll": (
        "F.bernoulli_nll(p, x)", "F.binary_cross_entropy_with_logits(x, p, reduction='sum')"
    ),
    "gaussian_kl_divergence": (
        "F.gaussian_kl_divergence(x, y)", "(x * x + y.exp() - y - 1).sum() / 2"
    ),
    "gaussian_nll": ("F.gaussian_nll(x, y, z)", "(z + (x - y) ** 2 * (-z).exp()).sum() / 2"),
    "contrastive": (
        "F.contrastive(x, y, same)",
        "torch.where(same == 1, d := F.pairwise_distance(x, y), (1 - d).relu()).square().mean()",
    ),
    "hinge": (
        "F.hinge(x, labels)", "(1 + x * (1 - 2.0 * F.one_hot(labels, 1024))).relu().sum() / 512"
    ),
    "triplet": ("F.triplet(x, y, z)", "F.triplet_margin_loss(x, y, z)"),
    "absolute_error": ("F.absolute_error(x, y)", "F.l1_loss(x, y, reduction='none')"),
    "squared_error": ("F.squared_error(x, y)", "F.mse_loss(x, y, reduction='none')"),
    "huber_loss": ("F.huber_loss(x, y, 1.0, 'no')", "F.huber_loss(x, y, 'none')"),
    "decov": ("F.decov(state)", "(lambda c: (c * c).sum() - (c.diag() ** 2).sum())(state.T.cov())"),
    "cross_covariance": (
        "F.cross_covariance(state, x)",
        "((state - state.mean(0)).T @ (x - x.mean(0))).square().sum()",
    ),
    "connectionist_temporal_classification": (
        "F.connectionist_temporal_classification(F.separate(frames), spelling, 0)",
        "F.ctc_loss(frames.log_softmax(2), spelling, [100] * 16, [20] * 16)",
    ),
    "bias": ("F.bias(images, c)", "images + c[:, None, None]"),
    "scale": ("F.scale(images, c)", "images * c[:, None, None]"),
    "linear_interpolate": ("F.linear_interpolate(p, x, y)", "torch.lerp(y, x, p)"),
    "batch_l2_norm_squared": ("F.batch_l2_norm_squared(x)", "x.square().sum(1)"),
    "fft": ("F.fft((x, y))", "torch.view_as_real(torch.fft.fft(torch.complex(x, y)))"),
    "ifft": ("F.ifft((x, y))", "torch.view_as_real(torch.fft.ifft(torch.complex(x, y)))"),
    "erfcinv": ("F.erfcinv(p)", "torch.erfinv(1 - p)"),
    "zeta": ("F.zeta(2.0, p)", "torch.special.zeta(2.0, p)"),
    "zoneout": ("F.zoneout(x, y)", "torch.where(torch.rand_like(x) < 0.5, x, y)"),
    "gaussian": ("F.gaussian(x, y)", "x + (y / 2).exp() * torch.randn_like(x)"),
    "batch_normalization": (
        "F.batch_normalization(images, c, c2)", "F.batch_norm(images, None, None, c, c2, True)"
    ),
    "fixed_batch_normalization": (
        "F.fixed_batch_normalization(images, c, c2, C, C)", "F.batch_norm(images, C, C, c, c2)"
    ),
    "layer_normalization": (
        "F.layer_normalization(x, row, row2)", "F.layer_norm(x, (1024,), row, row2)"
    ),
    "group_normalization": (
        "F.group_normalization(images, 8, c, c2)", "F.group_norm(images, 8, c, c2)"
    ),
    "rms_normalization": ("F.rms_normalization(x, row)", "F.rms_norm(x, (1024,), row)"),
    "average": ("F.average(x, 1, row)", "(x * row).sum(1) / row.sum()"),
    "r2_score": (
        "F.r2_score(x, y)",
        "(1 - (x - y).square().sum(0) / (y - y.mean(0)).square().sum(0)).mean().detach()",
    ),
    "unpooling_1d": ("F.unpooling_1d(signal, 2, cover_all=False)", "F.interpolate(signal, 2048)"),
    "unpooling_3d": ("F.unpooling_3d(volume, 2, cover_all=False)", "F.interpolate(volume, 32)"),
    **{
        f"n_step_{name}": (
            f"F.n_step_{name}(1, 0, h0, [[u] * {2 * n}], [[v] * {2 * n}], F.separate(frames))[1]",
            f"torch.{peer}(frames, h0, [torch.cat([u] * {n})] * 2 + [torch.cat([v] * {n})] * 2,"
            " True, 1, 0.0, True, False, False)[0]",
        )
        for name, peer, n in [("gru", "gru", 3), ("rnn", "rnn_tanh", 1)]
    },
    "lstm": (
        "F.lstm(state, x)",
        "(lambda a, i, f, o: (c := a.tanh() * i.sigmoid() + f.sigmoid() * state,"
        " o.sigmoid() * c.tanh()))(*x.chunk(4, 1))",
    ),
}  # fmt: skip


def compiled(expression):
    """Return the expression's code, and its operands with whether each gets a gradient."""
    code = compile(expression, expression, "eval")
    names = sorted(OPERANDS.keys() & set(re.findall(r"(?<![.'\w])\w+", expression)))
    arrays = {name: OPERANDS[name](np.random.default_rng(list(name.encode()))) for name in names}
    return code, {name: (x, x.dtype.kind == "f" and name.islower()) for name, x in arrays.items()}
