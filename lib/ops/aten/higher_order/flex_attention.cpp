// `flex_attention` and its backward, as eager runs them: unfused, on every device.

#include "aten/higher_order/higher_order.h"
#include "aten/scratch.h"
#include "metatrace/ops/op_call.h"
#include "metatrace/tensor/format.h"
#include "metatrace/tensor/strides.h"
#include "unknown_count.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::aten {
namespace {

SymInt scoresOf(const MetaTensor& query, const MetaTensor& key) {
  return query.size(0) * query.size(1) * query.size(2) * key.size(2);
}

/// Each score takes part in that many products over a head of the query, and over one of the value.
template <int kOverQuery, int kOverValue>
SymInt flexFlops(OpCall& op) {
  const MetaTensor& query = op.tensor("query");
  const SymInt perScore = kOverQuery * query.size(3) + kOverValue * op.tensor("value").size(3);
  return 2 * scoresOf(query, op.tensor("key")) * perScore;
}

class FlexAttention {
public:
  /// Throws ShapeError unless the query, the key and the value fit each other.
  explicit FlexAttention(RegionCall& call)
      : query(call.known(call.arg(0)).tensor()), key(call.known(call.arg(1)).tensor()),
        value(call.known(call.arg(2)).tensor()), call_(call), env_(call.env()) {
    require(query.rank() == 4 && key.rank() == 4 && value.rank() == 4, "query, key and value must have 4 dimensions");
    require(query.device() == key.device() && key.device() == value.device(), "they must be on one device");
    require(query.size(3) == key.size(3), "query and key must have one head size");
    require(key.size(2) == value.size(2), "key and value must have one length");
    require(key.size(2) >= 1, "there must be a key");
    require(key.size(1) >= 1, "the key must have a head");
    require(mod(query.size(1), key.size(1)) == 0, "the key's heads must divide the query's");
    require((key.size(0) == query.size(0)) | ((key.size(0) == 1) & (query.size(0) > 1)),
            "the key's batch must be the query's, or 1");
    require((value.size(0) == query.size(0)) | (value.size(0) == 1), "the value's batch must be the query's, or 1");
    if (!env_.decide(value.size(1) == key.size(1), "whether key and value have as many heads"))
      throw Unsupported("key and value differ in their heads");
  }

  void require(SymBool condition, std::string_view message) {
    if (!env_.tryRequire(condition, message)) throw ShapeError(std::string(message));
  }

  DType scoreType() const { return query.dtype() == DType::Float64 ? DType::Float64 : DType::Float32; }

  /// Runs a subgraph on one score, or none, its four indices, the score's gradient if it has one, and the buffers.
  /// Eager maps it over all the scores.
  std::vector<Inferred> runOnOneScore(const Arg& graph, int scores, const Arg& buffers) {
    auto number = [&](DType dtype) { return exact(MetaTensor::contiguous(env_, {}, dtype, query.device())); };
    std::vector<Inferred> operands;
    if (scores > 0) operands.push_back(number(scoreType()));
    for (int index = 0; index < 4; ++index) operands.push_back(number(DType::Int64));
    if (scores > 1) operands.push_back(number(scoreType()));
    llvm::append_range(operands, call_.operands(buffers.list()));
    if (graph.kind() != Arg::Kind::Graph) throw Unsupported("a function that it takes is not a subgraph");
    std::vector<Inferred> results = call_.runBlock(graph.graph(), operands);
    call_.noteCount(graph.graph(), scoresOf(query, key));
    return results;
  }

  void runMask(const Arg& blockMask) {
    if (blockMask.list().empty()) throw InputError("the block mask of a flex_attention is empty");
    runOnOneScore(blockMask.list().back(), 0, call_.args().back());
  }

  /// A new tensor whose dimensions are in the order of `model`'s strides, but for the last, which has stride 1.
  MetaTensor newOrderedLike(const MetaTensor& model, const Dims& sizes, bool requiresGrad = false) {
    constexpr std::string_view kReason = "the order of the strides";
    Ints order = strideOrder(env_, model.meta());
    SymBool isExact = model.meta().hasExactUnitStrides;
    for (size_t i = 0; i < order.size(); ++i) {
      for (size_t j = i + 1; j < order.size(); ++j) {
        const int64_t a = order[i];
        const int64_t b = order[j];
        const SymBool isInOrder = a > b ? model.stride(a) <= model.stride(b) : model.stride(a) < model.stride(b);
        isExact &= isInOrder;
        if (a != 3 && b != 3) env_.decideLayout(isInOrder | (sizes[a] <= 1) | (sizes[b] <= 1), kReason);
      }
    }
    if (!env_.decideLayout(denseStrides(sizes, order)[3] == 1, kReason))
      std::stable_partition(order.begin(), order.end(), [](int64_t dim) { return dim == 3; });
    return denseTensor(env_, sizes, {denseStrides(sizes, order), env_.proves(isExact) ? true : isExact}, model.dtype(),
                       model.device(), requiresGrad);
  }

  MetaTensor query, key, value;

private:
  RegionCall& call_;
  ShapeEnv& env_;
};

std::vector<Inferred> runFlexAttention(RegionCall& call) {
  ShapeEnv& env = call.env();
  FlexAttention flex(call);
  MetaTensor& query = flex.query;
  const Modes& modes = currentModes();
  bool tracksGrad = query.requiresGrad() || flex.key.requiresGrad() || flex.value.requiresGrad();
  for (const Inferred& buffer : call.operands(call.arg(7).list()))
    tracksGrad |= buffer.tensor() && buffer.tensor()->requiresGrad();
  tracksGrad &= modes.isGradEnabled;

  const Device device = query.device();
  const std::optional<DType> lower = device.isCpu()                    ? modes.cpuAutocast
                                     : device.type == DeviceType::Cuda ? modes.cudaAutocast
                                                                       : std::nullopt;
  if (lower && isFloating(query.dtype()) && query.dtype() != DType::Float64 && query.dtype() != *lower)
    query = denseTensor(env, query.sizes(), preservedStrides(env, query), *lower, device);

  const ModeScope plain({.isGradEnabled = false, .target = currentModes().target});
  const size_t fallBacks = call.fallBacks();
  const std::vector<Inferred> score = flex.runOnOneScore(call.arg(3), 1, call.arg(7));
  const bool isScoreKnown = call.fallBacks() == fallBacks && score.size() == 1 && score[0].tensor();
  flex.runMask(call.arg(4));

  Dims sizes = query.sizes();
  sizes[3] = flex.value.size(3);
  std::vector<Inferred> results{exact(flex.newOrderedLike(query, sizes, tracksGrad))};
  if (!isScoreKnown) {
    results.resize(3, call.unknownResult("the dtype of its modified scores is not known"));
    return results;
  }
  // The log-sum-exp and the maximum of each row of the modified scores.
  const DType dtype = isFloating(score[0].tensor()->dtype()) ? score[0].tensor()->dtype() : flex.scoreType();
  sizes.pop_back();
  for (const bool requiresGrad : {tracksGrad, false})
    results.push_back(exact(denseTensor(env, sizes, {contiguousStrides(sizes)}, dtype, device, requiresGrad)));
  return results;
}

std::vector<Inferred> runFlexAttentionBackward(RegionCall& call) {
  ShapeEnv& env = call.env();
  FlexAttention flex(call);
  flex.require(flex.query.dtype() == flex.key.dtype() && flex.key.dtype() == flex.value.dtype(),
               "query, key and value must have one dtype");
  const Arg& buffers = call.arg(12);
  flex.runOnOneScore(call.arg(7), 1, buffers);
  const std::vector<Inferred> gradients = flex.runOnOneScore(call.arg(8), 2, buffers);
  if (gradients.size() != 5 + buffers.list().size())
    throw InputError("the joint graph of a flex_attention_backward does not return a gradient for each input");
  flex.runMask(call.arg(9));

  std::vector<Inferred> results{exact(flex.newOrderedLike(flex.query, flex.query.sizes()))};
  const bool isShared = !env.decideLayout(flex.key.size(0) == flex.query.size(0), "whether one key serves the batch");
  for (const MetaTensor& input : {flex.key, flex.value}) {
    Dims sizes = input.sizes();
    sizes[0] = flex.key.size(0);
    results.push_back(exact(isShared ? MetaTensor::contiguous(env, sizes, input.dtype(), input.device())
                                     : flex.newOrderedLike(input, sizes)));
  }
  for (size_t i = 0; i < buffers.list().size(); ++i) {
    const Arg buffer = call.known(buffers.list()[i]);
    Result gradient;
    if (buffer.isTensor() && (gradients[5 + i].tensor() || !gradients[5 + i].isKnown()))
      gradient =
          MetaTensor::contiguous(env, buffer.tensor().sizes(), buffer.tensor().dtype(), buffer.tensor().device());
    results.push_back(exact(std::move(gradient)));
  }
  return results;
}

}  // namespace

void registerFlexAttention(RuleTable& rules) {
  // Forward, the scores and the weighted values. Backward, the scores again and four gradients.
  rules
      .add("higher_order.flex_attention",
           "(Tensor query, Tensor key, Tensor value, Any score_mod, Any?[] block_mask, Any scale, "
           "Any kernel_options, Any[] score_mod_other_buffers=[], Any[] mask_mod_other_buffers=[]) -> "
           "(Tensor, Tensor, Tensor)")
      .region({Region::Kind::Fused, runFlexAttention})
      .cost(flexFlops<1, 1>)
      .scratch(notCounted("eager holds all its scores, and a compiled kernel none"));
  rules
      .add("higher_order.flex_attention_backward",
           "(Tensor query, Tensor key, Tensor value, Tensor out, Tensor logsumexp, Tensor? grad_out, "
           "Tensor? grad_logsumexp, Any fw_graph, Any joint_graph, Any?[] block_mask, Any scale, "
           "Any kernel_options, Any[] score_mod_other_buffers=[], Any[] mask_mod_other_buffers=[]) -> Any[]")
      .region({Region::Kind::Fused, runFlexAttentionBackward})
      .cost(flexFlops<3, 2>)
      .scratch(notCounted("eager holds all its scores, and a compiled kernel none"));
}

}  // namespace metatrace::aten
