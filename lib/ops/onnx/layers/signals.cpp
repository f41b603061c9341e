// Audio and text.

#include "onnx/families.h"
#include "onnx/values.h"

#include <algorithm>

namespace metatrace::onnx {
namespace {

void fourierTransform(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  op.require(input.rank() >= 2, "it needs a signal and its parts, not {}", input);
  op.require((input.size(-1) == 1) | (input.size(-1) == 2), "a number has 1 or 2 parts, not {}", input.size(-1));
  const bool isOneSided = switchOf(op, "onesided");
  const bool givesReal = isOneSided && switchOf(op, "inverse");
  const std::optional<Ints> axes = op.isNone("axis") ? Ints{-2} : constantsOf(op, "axis");
  Dims sizes = input.sizes();
  if (axes) {
    op.require(axes->size() == 1, "it takes one axis");
    SymInt& size = sizes[axisIn(op, (*axes)[0], input.rank())];
    size = !op.isNone("dft_length") ? integerOf(op, "dft_length") : givesReal ? 2 * (size - 1) : size;
    if (!op.isNone("dft_length")) op.require(size >= 1, "a transform cannot be {} long", size);
    if (isOneSided && !givesReal) size = floorDiv(size, 2) + 1;
    op.require(unless(op, hasNoElement(sizes), input.size((*axes)[0]) >= 1), "the signal is empty");
  } else if (isOneSided || !op.isNone("dft_length")) {
    sizes = dataSizes(op, input.rank() - 1, "a size beside an axis which depends on data");
    sizes.push_back(0);
  }
  sizes.back() = givesReal ? 1 : 2;
  op.returns(newTensor(op, sizes, input.dtype()));
}

void shortTimeTransform(OpCall& op) {
  const MetaTensor& signal = op.tensor(0);
  op.require(signal.rank() == 2 || signal.rank() == 3, "it needs a batch of signals, not {}", signal);
  const MetaTensor* window = op.optionalTensor("window");
  SymInt length = window ? window->numel() : signal.size(1);
  if (!op.isNone("frame_length")) {
    const SymInt given = integerOf(op, "frame_length");
    if (window) op.requireEqual(length, given, "the lengths of the window and a frame");
    if (!window) length = given;
  }
  const SymInt step = integerOf(op, "frame_step");
  op.require((step >= 1) & (length >= 1), "the step or the length of a frame is below 1");
  op.require(length <= signal.size(1), "a frame of {} does not fit in a signal of {}", length, signal.size(1));
  const SymInt bins = switchOf(op, "onesided") ? floorDiv(length, 2) + 1 : length;
  op.returns(newTensor(op, {signal.size(0), floorDiv(signal.size(1) - length, step) + 1, bins, 2}, signal.dtype()));
}

void windowFunction(OpCall& op) {
  op.returns(newTensor(op, {integerOf(op, 0)}, dtypeAttribute(op, "output_datatype")));
}

void normalizeStrings(OpCall& op) {
  Dims sizes = op.tensor(0).sizes();
  op.require(sizes.size() == 1 || sizes.size() == 2, "it needs a row of strings, not {}", op.tensor(0));
  op.require(op.tensor(0).numel() >= 1, "there is no string");
  // If every string is dropped, one empty string is left.
  if (!op.isNone("stopwords") && !op.arg("stopwords").list().empty())
    sizes.back() = dataSize(op, "the number of strings that are no stop words", max(sizes.back(), SymInt(1)));
  op.returns(newTensor(op, sizes, DType::String));
}

void countNgrams(OpCall& op) {
  Dims sizes = op.tensor(0).sizes();
  const Ints places = op.integers("ngram_indexes");
  op.require((sizes.size() == 1 || sizes.size() == 2) && !places.empty(), "it needs rows of tokens, and an n-gram");
  if (sizes.size() == 2) op.require(sizes[0] >= 1, "there is no row");
  sizes.back() = SymInt(*std::ranges::max_element(places)) + 1;
  op.returns(newTensor(op, sizes, DType::Float32));
}

}  // namespace

void registerSignalRules(RuleTable& rules) {
  rules.add("onnx.DFT.17",
            "(Tensor input, Tensor? dft_length=None, *, int axis=1, int inverse=0, int onesided=0) -> Tensor",
            fourierTransform);
  rules.add("onnx.DFT.20",
            "(Tensor input, Tensor? dft_length=None, Tensor? axis=None, *, int inverse=0, int onesided=0) -> Tensor",
            fourierTransform);
  rules.add("onnx.STFT.17",
            "(Tensor signal, Tensor frame_step, Tensor? window=None, Tensor? frame_length=None, *, int onesided=1) -> "
            "Tensor",
            shortTimeTransform);
  addEach(rules, "BlackmanWindow.17 HannWindow.17", "(Tensor size, *, int output_datatype=1, int periodic=1) -> Tensor",
          windowFunction);
  rules.add("onnx.HammingWindow.17",
            "(Tensor size, *, float? alpha=None, float? beta=None, int output_datatype=1, int periodic=1) -> Tensor",
            windowFunction);
  rules.add("onnx.MelWeightMatrix.17",
            "(Tensor num_mel_bins, Tensor dft_length, Tensor sample_rate, Tensor lower_edge_hertz, "
            "Tensor upper_edge_hertz, *, int output_datatype=1) -> Tensor",
            [](OpCall& op) {
              op.returns(newTensor(op, {floorDiv(integerOf(op, 1), 2) + 1, integerOf(op, 0)},
                                   dtypeAttribute(op, "output_datatype")));
            });
  rules.add("onnx.StringNormalizer.10",
            "(Tensor X, *, str case_change_action=\"NONE\", int is_case_sensitive=0, str? locale=None, "
            "str[]? stopwords=None) -> Tensor",
            normalizeStrings);
  rules.add("onnx.StringSplit.20", "(Tensor X, *, str? delimiter=None, int? maxsplit=None) -> (Tensor, Tensor)",
            [](OpCall& op) {
              Dims sizes = op.tensor(0).sizes();
              sizes.push_back(dataSize(op, "the most parts that a string has"));
              op.returns(newTensor(op, sizes, DType::String), newSameSizes(op, op.tensor(0), DType::Int64));
            });
  rules.add("onnx.TfIdfVectorizer.9",
            "(Tensor X, *, int max_gram_length, int max_skip_count, int min_gram_length, str mode, int[] ngram_counts, "
            "int[] ngram_indexes, int[]? pool_int64s=None, str[]? pool_strings=None, float[]? weights=None) -> Tensor",
            countNgrams);
}

}  // namespace metatrace::onnx
