"""Each of Chainer's modules, and the places in Kusari where its names are looked up.

A row reads ``path -> places: submodules``. The submodules look where their parent does, unless
they have a row of their own. "." is ``kusari`` itself.
"""

from __future__ import annotations

_TABLE = """
chainer -> . compat.internals: _version
chainer._backend -> backend:
chainer._runtime_info -> runtime_info:
chainer.backend -> backend:
chainer.backends -> backends:
chainer.backends._chainerx -> backend:
chainer.backends._cpu -> backend:
chainer.backends.cuda -> backends.cuda:
chainer.backends.intel64 -> backends.intel64:
chainer.computational_graph -> computational_graph:
chainer.configuration -> configuration:
chainer.dataset -> dataset: convert dataset_mixin download iterator
chainer.dataset.tabular -> dataset.tabular dataset: _asmode _concat _join _slice _transform
    _with_converter delegate_dataset from_data tabular_dataset
chainer.datasets -> datasets: _mnist_helper cifar concatenated_dataset dict_dataset fashion_mnist
    image_dataset kuzushiji_mnist mnist pickle_dataset ptb sub_dataset svhn text_dataset
    transform_dataset tuple_dataset
chainer.device_resident -> device_resident:
chainer.distribution -> distributions:
chainer.distributions -> distributions: bernoulli beta categorical cauchy chisquare dirichlet
    exponential gamma geometric gumbel independent laplace log_normal multivariate_normal normal
    one_hot_categorical pareto poisson uniform utils
chainer.flag -> compat.flags:
chainer.exporters -> exporters:
chainer.exporters.caffe -> exporters.caffe:
chainer.function -> autograd configuration:
chainer.function_hook -> autograd:
chainer.function_hooks -> function_hooks: cuda_profile cupy_memory_profile debug_print timer
chainer.function_node -> autograd:
chainer.function_set -> compat.function_set:
chainer.functions -> functions:
chainer.functions.activation -> functions compat.internals: clipped_relu crelu elu hard_sigmoid
    leaky_relu log_softmax maxout prelu relu rrelu selu sigmoid softmax softplus swish tanh
    lstm slstm tree_lstm
chainer.functions.array -> functions: as_strided broadcast cast concat copy depth2space diagonal
    dstack expand_dims flatten flip fliplr flipud get_item hstack moveaxis pad pad_sequence
    permutate repeat reshape resize_images rollaxis scatter_add select_item separate space2depth
    spatial_transformer_grid spatial_transformer_sampler split_axis squeeze stack swapaxes tile
    transpose transpose_sequence vstack where
chainer.functions.array.im2col -> functions compat.internals:
chainer.functions.connection -> functions compat.internals: bilinear convolution_2d convolution_nd
    deconvolution_2d deconvolution_nd deformable_convolution_2d_sampler depthwise_convolution_2d
    dilated_convolution_2d embed_id linear local_convolution_2d shift
    n_step_gru n_step_lstm n_step_rnn
chainer.functions.evaluation -> functions: accuracy binary_accuracy classification_summary r2_score
chainer.functions.loss -> functions: absolute_error black_out contrastive crf1d cross_covariance ctc
    decov discriminative_loss hinge huber_loss mean_absolute_error mean_squared_error
    negative_sampling sigmoid_cross_entropy softmax_cross_entropy squared_error triplet vae
chainer.functions.math -> functions compat.internals: arctanh average basic_math
    batch_l2_norm_squared bias ceil cholesky clip cumprod cumsum det digamma einsum erf erfc erfcinv
    erfcx erfinv exponential exponential_m1 fft fix floor fmod hyperbolic identity inv lgamma
    linear_interpolate log_ndtr logarithm_1p logsumexp matmul maximum minimum minmax ndtr ndtri
    polygamma prod scale sign sparse_matmul sqrt square sum tensordot trigonometric zeta
    squared_difference
chainer.functions.noise -> functions: dropout gaussian gumbel_softmax simplified_dropconnect zoneout
chainer.functions.normalization -> functions: batch_normalization batch_renormalization
    decorrelated_batch_normalization group_normalization l2_normalization layer_normalization
    local_response_normalization
chainer.functions.pooling -> functions compat.internals: average_pooling_2d average_pooling_nd
    max_pooling_2d max_pooling_nd pooling_2d pooling_nd roi_average_align_2d roi_average_pooling_2d
    roi_max_align_2d roi_max_pooling_2d roi_pooling_2d spatial_pyramid_pooling_2d unpooling_2d
    unpooling_nd upsampling_2d
chainer.functions.rnn -> functions compat.internals: lstm n_step_gru n_step_lstm n_step_rnn slstm
    tree_lstm
chainer.functions.theano -> : theano_function
chainer.functions.util -> functions: forget
chainer.gradient_check -> gradient_check:
chainer.graph_optimizations -> static: static_graph static_graph_utilities
chainer.initializer -> initializers:
chainer.initializers -> initializers: constant normal orthogonal sampling uniform
chainer.iterators -> iterators: _statemachine dali_iterator multiprocess_iterator
    multithread_iterator order_samplers serial_iterator
chainer.link -> links.link links.chain:
chainer.link_hook -> links.link_hook compat.internals:
chainer.link_hooks -> link_hooks: spectral_normalization timer weight_standardization
chainer.links -> links models:
chainer.links.activation -> links: maxout prelu simplified_dropconnect swish
chainer.links.caffe -> compat.caffe_function: caffe_function protobuf3
chainer.links.connection -> links compat.internals: bias bilinear convolution_2d convolution_nd
    deconvolution_2d deconvolution_nd deformable_convolution_2d depthwise_convolution_2d
    dilated_convolution_2d embed_id highway inception inceptionbn linear local_convolution_2d
    mlp_convolution_2d parameter scale
    gru lstm mgu n_step_gru n_step_lstm n_step_rnn peephole tree_lstm zoneoutlstm
chainer.links.loss -> links: black_out crf1d hierarchical_softmax negative_sampling
chainer.links.model -> links models: classifier vision
chainer.links.model.vision.googlenet -> models.googlenet models:
chainer.links.model.vision.resnet -> models.resnet models:
chainer.links.model.vision.vgg -> models.vgg models:
chainer.links.normalization -> links: batch_normalization batch_renormalization
    decorrelated_batch_normalization group_normalization layer_normalization
chainer.links.rnn -> links compat.internals: gru lstm mgu n_step_gru n_step_lstm n_step_rnn peephole
    tree_lstm zoneoutlstm
chainer.links.theano -> : theano_function
chainer.memory_layouts -> compat.internals:
chainer.optimizer -> optimizer optimizers optimizer_hooks compat.pickles:
chainer.optimizer_hooks -> optimizer_hooks: gradient_clipping gradient_hard_clipping gradient_lars
    gradient_noise lasso weight_decay
chainer.optimizers -> optimizers: ada_delta ada_grad adam corrected_momentum_sgd momentum_sgd msvag
    nesterov_ag rmsprop rmsprop_graves sgd smorms3
chainer.reporter -> reporter:
chainer.sequential -> links.sequential:
chainer.serializer -> serializers:
chainer.serializers -> serializers: hdf5 npz
chainer.testing -> testing: array distribution_test function_link helper matrix parameterized random
    serializer training unary_math_function_test
chainer.testing.attr -> testing.attr:
chainer.testing.backend -> testing.backend:
chainer.testing.condition -> testing.condition:
chainer.training -> training: _updater extension trainer trigger updater util
chainer.training.extensions -> training.extensions training compat.internals: _snapshot
    computational_graph evaluator exponential_shift fail_on_nonnumber inverse_shift linear_shift
    log_report micro_average multistep_shift parameter_statistics plot_report polynomial_shift
    print_report progress_bar step_shift value_observation variable_statistics_plot
    variable_unchain warmup_shift
chainer.training.extensions.snapshot_writers -> training.extensions.snapshot_writers training:
chainer.training.extensions.util -> training.extensions.console:
chainer.training.triggers -> training.triggers training: early_stopping_trigger interval_trigger
    manual_schedule_trigger minmax_value_trigger once_trigger time_trigger interval
chainer.training.updaters -> training.updaters training: multiprocess_parallel_updater
    parallel_updater standard_updater
chainer.types -> compat.internals:
chainer.utils -> utils compat.internals: array cache experimental nondeterministic sparse
    walker_alias
chainer.utils.conv -> utils.conv kernels.im2col:
chainer.utils.conv_nd -> utils.conv kernels.im2col:
chainer.utils.imgproc -> models.images:
chainer.utils.argument -> utils.argument:
chainer.utils.type_check -> utils.type_check:
chainer.variable -> autograd compat.pickles:
chainer.warnings -> compat.internals:
chainerx -> compat.chainerx: testing
chainermn -> distributed:
chainermn.communicators -> distributed.communicators: _communication_utility _memory_utility
    communicator_base mpi_communicator_base
chainermn.datasets -> distributed.datasets: empty_dataset scatter
chainermn.extensions -> distributed.extensions: _multi_node_snapshot allreduce_persistent checkpoint
    multi_node_early_stopping_trigger multi_node_evaluator observation_aggregator
chainermn.functions -> distributed.functions: batch_normalization collective_communication
    point_to_point_communication pseudo_connect
chainermn.global_except_hook -> distributed.global_except_hook:
chainermn.iterators -> distributed.iterators: multi_node_iterator synchronized_iterator
chainermn.links -> compat.multi_node distributed.links: batch_normalization create_mnbn_model
    multi_node_chain_list n_step_rnn
chainermn.nccl -> :
chainermn.optimizers -> distributed.optimizers:
onnx_chainer -> compat.onnx_chainer onnx: testing
onnx_chainer.context -> onnx.context:
onnx_chainer.onnx_helper -> onnx.onnx_helper:
onnx_chainer.replace_func -> onnx.replace_func:
onnx_chainer.testing -> compat.onnx_chainer: input_generator
"""

# What Chainer's programs import though no place exports it: node classes, bases and some helpers.
_UNEXPORTED = """
dataset.convert: _call_converter _concat_arrays _concat_arrays_with_padding
dataset.tabular.sources: DelegateDataset
datasets.image_dataset: _postprocess_image _read_image_as_array
distributed.extensions.checkpoints: _MultiNodeCheckpointer
distributed.extensions.snapshots: _MultiNodeSnapshot
distributed.functions.batch_normalization: MultiNodeBatchNormalizationFunction
distributed.functions.collective: AllGather AllToAll Bcast Gather Scatter
distributed.functions.point_to_point: PseudoConnect Recv Send
distributed.links.pipelines: _MultiNodeNStepRNN
functions.activation.gated: GELU SiLU TanhGELU
functions.activation.probabilities: LogSoftmax Softmax
functions.activation.rectifiers: ClippedReLU ELU ELUGrad LeakyReLU ReLU Softplus
functions.activation.squashing: Sigmoid SigmoidGrad Tanh TanhGrad
functions.activation.variants: HardSigmoid PReLUFunction
functions.array.axes: ExpandDims Flip Moveaxis Rollaxis Squeeze Swapaxes
functions.array.broadcasting: BroadcastTo SumTo
functions.array.indexing: GetItem GetItemGrad
functions.array.joining: Concat Separate SplitAxis Stack
functions.array.padding: Pad
functions.array.rearranging: AsStrided Copy ScatterAdd
functions.array.repeating: Repeat Tile
functions.array.selection: SelectItem Where
functions.array.sequences: PadSequence
functions.array.shapes: Cast Identity Reshape Transpose
functions.connection.convolution: Convolution2DFunction ConvolutionGradW ConvolutionND
    Deconvolution2DFunction DeconvolutionND
functions.connection.dense: LinearFunction
functions.connection.embedding: EmbedIDFunction EmbedIDGrad
functions.evaluation.scores: Accuracy BinaryAccuracy ClassificationSummary R2_score
functions.forgetting: Forget
functions.image.patches: Im2Col Shift
functions.image.regions: ROIAverageAlign2D ROIAveragePooling2D ROIMaxAlign2D ROIMaxPooling2D
    ROIPooling2D
functions.image.resizing: ResizeImages
functions.loss.binary: SigmoidCrossEntropy
functions.loss.cross_entropy: SoftmaxCrossEntropy
functions.loss.ctc: ConnectionistTemporalClassification
functions.loss.regression: AbsoluteError HuberLoss MeanAbsoluteError MeanSquaredError SquaredError
functions.math.arithmetic: Absolute Add AddConstant Div DivFromConstant Mul MulConstant MultiAdd Neg
    PowConstVar PowVarConst PowVarVar Sub SubFromConstant
functions.math.cumulative: Cumprod Cumsum Prod
functions.math.exponential: Exp Expm1 Log Log10 Log1p Log2 LogSumExp Rsqrt Sqrt Square
functions.math.extrema: ArgMax ArgMin Clip Max Maximum Min Minimum
functions.math.fourier: FFT
functions.math.linalg: BatchDet Cholesky Inv
functions.math.products: MatMul
functions.math.rounding: Fmod
functions.math.sparse: CooMatMul
functions.math.special: DiGamma Erf ErfInv Erfc ErfcInv Erfcx LGamma LogNdtr Ndtr Ndtri PolyGamma
    Zeta
functions.math.sums: Mean Sum
functions.math.trigonometric: Arccos Arcsin Arctan Arctan2 Arctanh Cos Cosh Sin Sinh Tan
functions.noise.dropping: Dropout Zoneout
functions.normalization.batch: BatchNormalization FixedBatchNormalization
functions.normalization.layer: LayerNormalization
functions.normalization.per_example: GroupNormalization LocalResponseNormalization NormalizeL2
functions.pooling.unpooling: Unpooling2D UnpoolingND Upsampling2D
functions.pooling.windowed: AveragePooling2D AveragePoolingND MaxPoolingND Pooling2D PoolingND
functions.rnn.cells: LSTM
functions.rnn.layer: RecurrentLayer
initializers.structured: _SamplingFilter
iterators._statemachine: IteratorState iterator_statemachine
links.connection.convolution_variants: DeformableConvolution2DSampler
links.loss.vocabulary: BinaryHierarchicalSoftmaxFunction
links.rnn.gru: GRUBase MGUBase
links.rnn.lstm: LSTMBase
links.rnn.n_step: NStepGRUBase NStepLSTMBase NStepRNNBase
models.resnet: BottleneckA BottleneckB BuildingBlock ResNetLayers
testing.cases: _TestError
training.extensions.plots: _available
training.extensions.progress: _IteratorProgressBar
training.extensions.snapshots: _Snapshot _find_latest_snapshot _find_snapshot_files
training.trainer: _ExtensionEntry
training.updaters.parallel: _gather _scatter gather_grads gather_params scatter_grads scatter_params
"""

ALIASES = {
    "chainer.cuda": "chainer.backends.cuda",
    "chainer.backend.cuda": "chainer.backends.cuda",
    "chainer.backend.intel64": "chainer.backends.intel64",
    "chainer.functions.caffe": "chainer.links.caffe",
    "chainer.utils.collections_abc": "collections.abc",
}
"""Modules that are other modules."""

_THEANO = "Kusari has no Theano support. Write the operation as a FunctionNode."
_NCCL = "Kusari has none of these NCCL internals. Use the communicator's collectives."
LEFT_OUT = {
    "chainer.functions.theano": _THEANO,
    "chainer.links.theano": _THEANO,
    "chainer.links.TheanoFunction": _THEANO,
    "chainerx": "Kusari has no ChainerX. Use NumPy or CuPy arrays.",
    "chainermn.communicators._communication_utility": _NCCL,
    "chainermn.communicators._memory_utility": _NCCL,
    "chainermn.nccl": _NCCL,
}
"""Whatever stands at or below these paths imports, and gives this reason when it is used."""

FIRST_MODULES = "batch_normalization", "convolution_2d", "embed_id", "linear", "prelu"
"""The modules of `chainer.functions` in which pickles of Chainer 1.0 to 1.2 seek their layers."""

LINKS_UNDER_FUNCTIONS = (
    "BatchNormalization", "Bilinear", "BinaryHierarchicalSoftmax", "Convolution2D",
    "DilatedConvolution2D", "EmbedID", "Inception", "InceptionBN", "Linear", "NegativeSampling",
    "Parameter", "PReLU",
)  # fmt: skip
ONLY_IN_VERSION_1 = {
    "chainer": ("AUTO", "Flag", "FunctionSet", "OFF", "ON", "init_weight"),
    "chainer.backends.cuda": ("empty", "full", "init", "ones", "zeros"),
    "chainer.functions": LINKS_UNDER_FUNCTIONS,
    "chainer.initializers": ("init_weight",),
}
"""Names whose error points to ``kusari run --chainer 1``."""


def _rows(table: str) -> list[list[list[str]]]:
    rows = table.strip().replace("\n    ", " ").splitlines()
    return [[part.split() for part in row.split(":")] for row in rows]


PLACES = {
    name: [f"kusari.{target}".rstrip(".") for target in targets]
    for (path, _, *targets), submodules in _rows(_TABLE)
    for name in (path, *(f"{path}.{submodule}" for submodule in submodules))
}
PLACES |= {f"chainer.functions.{name}": ["kusari.links"] for name in FIRST_MODULES}
HOMES = {name: f"kusari.{module}" for (module,), names in _rows(_UNEXPORTED) for name in names}
"""The module of each unexported name. It is found under the paths with a place that holds that."""
