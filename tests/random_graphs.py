"""Random ONNX graphs over every family of operators."""

import numpy as np
from onnx_graphs import Graph, session


class RandomGraph:
    """Each step adds a few nodes after `x`, a tensor of a known shape, or gives None if it does not apply."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        rank = self.pick([1, 2, 2, 3, 4, 4, 4, 5])
        shape = [self.pick([1, 1, 1, 2]), *rng.integers(1, 6, rank - 1).tolist()] if rank > 1 else [4]
        self.g = Graph(self.pick([11, 13, 19]), x=shape)
        self.tensors = [("x", tuple(shape))]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        for _ in range(rng.integers(1, 10)):
            source = self.tensors[-1] if rng.random() < 0.85 else self.pick(self.tensors)
            name = self.pick(steps)(*source)
            if name and 0 < np.prod(shape := self.shape_of(name)) < 2000 and shape:
                self.tensors.append((name, shape))
        self.outputs = [self.g.Identity(self.tensors[-1][0])]
        if rng.random() < 0.3:
            self.outputs.append(self.g.Identity(self.pick(self.tensors)[0]))
        if rng.random() < 0.2:
            normalise = self.pick([self.g.Softmax, self.g.LogSoftmax])
            self.outputs[0] = normalise(self.outputs[0], axis=self.axis(self.tensors[-1][1]))

    def shape_of(self, name):
        feed = {"x": np.zeros(self.tensors[0][1], np.float32)}
        return session(self.g.model(name).SerializeToString()).run(None, feed)[0].shape

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def axis(self, shape):
        return int(self.rng.integers(-len(shape), len(shape)))

    def normal(self, *shape):
        return self.rng.normal(size=shape)

    def broadcastable(self, shape):
        return self.normal(*[self.pick([1, length]) for length in shape[self.rng.integers(len(shape) + 1) :]])

    def with_axes(self, operator, x, axes, since=13, **attributes):
        add = getattr(self.g, operator)
        return add(x, axes, **attributes) if self.g.opset >= since else add(x, axes=axes, **attributes)

    def window(self, shape, dilated):
        axes = len(shape) - 2
        kernel = [int(self.rng.integers(1, min(length, 3) + 1)) for length in shape[2:]]
        attributes = {"kernel_shape": kernel, "strides": self.rng.integers(1, 3, axes).tolist()}
        if self.rng.random() < 0.25 and min(kernel) > 1:
            return attributes | {"auto_pad": self.pick(["SAME_UPPER", "SAME_LOWER", "VALID"])}
        if dilated:
            attributes["dilations"] = [
                self.pick([1, 2]) if n > 2 * k else 1 for n, k in zip(shape[2:], kernel, strict=True)
            ]
        return attributes | {"pads": [int(self.rng.integers(length)) for length in kernel * 2]}

    def step_arithmetic(self, x, shape):
        operator, constant = self.pick(["Add", "Sub", "Mul", "Div", "Min", "Max"]), self.broadcastable(shape)
        if operator == "Div":
            return self.g.Div(x, constant + np.sign(constant))
        return getattr(self.g, operator)(*self.pick([(x, constant), (constant, x)]))

    def step_join(self, x, shape):
        other = self.pick([name for name, found in self.tensors if found == shape])
        if self.rng.random() < 0.3:
            return self.g.Concat(x, self.normal(*shape), other, axis=self.axis(shape))
        if self.rng.random() < 0.3:
            return self.g.Where(
                self.broadcastable(shape) > 0, x, self.pick([other, self.broadcastable(shape)])
            )
        return getattr(self.g, self.pick(["Add", "Sub", "Sum", "Mean", "Min", "Max"]))(other, x)

    def step_activation(self, x, shape):
        operator = self.pick(["Relu", "LeakyRelu", "Abs", "Sigmoid", "Tanh", "Neg", "HardSigmoid", "Dropout"])
        return getattr(self.g, operator)(x)

    def step_clip(self, x, shape):
        if self.rng.random() < 0.3:
            return self.g.PRelu(x, self.broadcastable(shape))
        return self.g.Clip(x, self.pick(["", self.normal()]), self.pick(["", self.normal()]))

    def step_matmul(self, x, shape):
        width = self.pick([(), (1,), (3,)])
        if self.rng.random() < 0.6:
            return self.g.MatMul(x, self.normal(shape[-1], *width))
        return self.g.MatMul(self.normal(*width, shape[-min(2, len(shape))]), x)

    def step_gemm(self, x, shape):
        axis = self.axis(shape)
        flat, length = self.g.Flatten(x, axis=axis), int(np.prod(shape[axis:]))
        if self.rng.random() < 0.5:
            return self.g.Gemm(flat, self.normal(3, length), self.normal(3), transB=1, alpha=0.3, beta=-2.0)
        return self.g.Gemm(self.normal(length, 2), flat, transA=1, transB=1)

    def step_conv(self, x, shape):
        if len(shape) < 3:
            return None
        window, groups = self.window(shape, dilated=True), self.pick([1, shape[1]])
        filters = groups * self.pick([1, 2])
        weight = self.normal(filters, shape[1] // groups, *window["kernel_shape"])
        return self.g.Conv(x, weight, *self.pick([[], [self.normal(filters)]]), group=groups, **window)

    def step_upsample(self, x, shape):
        if len(shape) < 3:
            return None
        axes = len(shape) - 2
        if self.rng.random() < 0.3:
            mapping, rounding = self.pick([("asymmetric", "floor"), ("half_pixel", "round_prefer_ceil")])
            modes = {"coordinate_transformation_mode": mapping, "nearest_mode": rounding}
            return self.g.Resize(x, np.zeros(0), [1.0, 1, *self.rng.integers(1, 4, axes)], **modes)
        groups, (kernel, strides, dilations) = self.pick([1, shape[1]]), self.rng.integers(1, 4, (3, axes))
        weight = self.normal(shape[1], self.pick([1, 2]), *kernel)
        return self.g.ConvTranspose(
            x,
            weight,
            *self.pick([[], [self.normal(groups * weight.shape[1])]]),
            group=groups,
            strides=strides,
            dilations=dilations,
            pads=[self.pick([0, 1]) * (length > 2) for length in shape[2:] * 2],
            output_padding=self.rng.integers(strides),
        )

    def step_pool(self, x, shape):
        if len(shape) < 3:
            return None
        operator = self.pick(
            ["MaxPool", "MaxPool", "AveragePool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"]
        )
        if operator.startswith("Global"):
            return getattr(self.g, operator)(x)
        window = self.window(shape, dilated=operator == "MaxPool" or self.g.opset >= 19)
        if "pads" in window and self.g.opset >= 19:
            window["ceil_mode"] = self.pick([0, 1])
        if operator == "AveragePool":
            window["count_include_pad"] = self.pick([0, 1])
        return getattr(self.g, operator)(x, **window)

    def step_batch_normalization(self, x, shape):
        if len(shape) < 2:
            return None
        return self.g.BatchNormalization(x, *self.normal(3, shape[1]), 0.5 + self.rng.random(shape[1]))

    def step_pad(self, x, shape):
        mode = self.pick(["constant", "constant", "edge", "reflect"])
        pads = [int(self.rng.integers(min(length, 3))) for length in shape * 2]
        return self.g.Pad(x, pads, self.pick([0.0, 0.0, 1.5]), mode=mode)

    def step_reduce(self, x, shape):
        operator = self.pick(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1"])
        since = 13 if operator == "ReduceSum" else 18
        return self.with_axes(operator, x, [self.axis(shape)], since, keepdims=self.pick([0, 1]))

    def step_rearrange(self, x, shape):
        if self.rng.random() < 0.6:
            return self.g.Transpose(x, perm=self.rng.permutation(len(shape)).tolist())
        if len(shape) < 4 and self.rng.random() < 0.5:
            return self.with_axes("Unsqueeze", x, [self.axis(shape)])
        first = self.g.Gather(self.g.Shape(x), [0])
        return self.g.Reshape(x, self.g.Concat(self.pick([first, [0]]), [-1], axis=0))

    def step_select(self, x, shape):
        axis = self.axis(shape)
        length = shape[axis]
        if self.rng.random() < 0.4:
            return self.g.Gather(x, self.rng.integers(-length, length, self.pick([(), (3,)])), axis=axis)
        if length % 2 == 0 and self.g.opset < 18:
            return self.pick(self.g.Split(x, axis=axis, outputs=2))
        start, end = self.rng.integers(-length - 2, length + 2, (2, 1))
        return self.g.Slice(x, start, end, [axis], [self.pick([1, 2, -1, -2])])

    def step_repeat(self, x, shape):
        if self.rng.random() < 0.5:
            return self.g.Tile(x, self.rng.integers(1, 3, len(shape)))
        return self.g.Expand(x, [2 if length == 1 else 1 for length in shape])
