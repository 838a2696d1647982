"""Every limit by which one step's tensors are judged. docs/accuracy.md explains them, with measurements.

R is `Precision.rounding`: the relative error that one module may add in its format. The figures were chosen on the
tuning models of benchmarks/diagnosis.
"""

# The relative error of a tensor, in multiples of R.
ROUNDED_ONCE = 1.0  # a weight stored in FP8 with scales
ALONE = 2.5  # its history is unknown
ACCUMULATED = 5.0  # the error built up over many modules, with no jump in any
IN_GRADIENTS = 6.0

# One row or head. Healthy ones reach about twice their tensor's error.
ROW = 6.0  # times the tensor's limit
WHOLLY_WRONG_ROW = 0.5  # relative error

# A module's own error in isolation, in multiples of R. Rounding has no direction, so a wrong scale shows earlier.
OWN_ERROR = 1.0
OWN_ERROR_OF_COMPOSITE = 2.5  # attention and parents round many times, and magnify that
OWN_ERROR_BACKWARD = 4.0
OWN_GAIN = 0.6
OWN_GAIN_BACKWARD = 2.0
COMPILED_GAIN = 1.0
FEW_ELEMENTS = 4  # so few can all be small beside the terms that were summed into them
UNDERFLOW_STEPS = 4.0  # of float16, in a gradient

# How many times the error that a module was given it may return, before it is an origin.
GROWTH = 3.0  # products and nonlinearities can double an error
GROWTH_WITHOUT_INPUTS = 4.0  # the caller's code and the module's may each have doubled it
MOST_GROWTH_BY_SHRINKING = 12.0
GROWTH_IF_SENSITIVE = 10.0  # after a fault, which has structure that trained models magnify: in attention or a loss
GROWTH_IF_SPARSE = 20.0  # after a fault or quantisation: in a few elements, as outlier channels cause it
CREEPING_GROWTH = 1.5  # less than this, in half precision, is rounding that happens to pass the limit here
BACKWARD_GROWTH = 6.0  # sums that cancel, as a softmax's or a norm's do, magnify more than the forward pass does
BACKWARD_GROWTH_AFTER_A_FAULT = 30.0
LATE_GROWTH = 4.0  # over the same tensor's earlier calls; a sketch is off by about a fifth
UPDATE_GROWTH = 10.0

# Gradients.
GRADIENT_PER_FORWARD_ERROR = 10.0
MOST_GRADIENT_ROUNDING = 0.3  # relative error
CORNER_FLIPS = 3.0  # a share e of inputs crossing a ReLU's corner puts its gradient off by about the root of e
GRADIENT_NOISE_IN_EPSILONS = 16  # times the median gradient: below it, a gradient is zero apart from rounding
MOST_GRADIENT_NOISE = 0.01  # of the median gradient
SMALL_GRADIENT = 0.1  # of the median gradient

# Weights.
REORDERED = 1e-4  # the relative error that another order of summation stays below
LEAST_CARRIED = 0.25  # of a weight's error, that its module's output must show for the weight to be blamed
SAME_FACTOR = 0.02  # how far apart the factors of tensors that were all scaled alike may be

# Quantisation, in multiples of the error that a layer's format should cost.
COARSER_FORMAT = 1.5  # than the base's, for the layer to count as quantised
BEYOND_FORMAT = 3.0
GAIN_BEYOND_FORMAT = 1.0

# A quantised model's output.
MOST_KL = 0.01  # nats a position, which is about 1% of perplexity
MOST_OUTPUT_ERROR = 0.05  # without logits; what a bfloat16 tensor may be off by

# A sample decides wrongly only if its error is within this factor of the limit.
SAMPLING_DOUBT = 2.0
