// Layers that carry a state of fixed size along a sequence.

#include "onnx/layers/attention.h"
#include "unknown_count.h"

namespace metatrace::onnx {
namespace {

/// A positive `state_window` keeps that many states, along a new first dimension.
Dims withStateWindow(OpCall& op, Dims state) {
  if (const int64_t window = op.optionalInteger("state_window").value_or(0); window > 0) state.insertAt(0, window);
  return state;
}

void requireLinearAttentionGate(OpCall& op, std::string_view name, SymInt width, SymInt otherWidth) {
  if (!operandNamed(op, name)) return;
  const SymInt given = operandOfRank(op, name, 3).size(2);
  requireOperandSizes(op, name, {op.tensor("query").size(0), op.tensor("query").size(1), given});
  op.require((given == width) | (given == otherWidth), "{} must be {} or {} wide, not {}", name, width, otherWidth,
             given);
}

/// The standard pairs heads in fewer ways than the runtime's own operator does.
void standardLinearAttention(OpCall& op) {
  const int64_t queryHeads = positiveAttribute(op, "q_num_heads");
  const int64_t keyHeads = positiveAttribute(op, "kv_num_heads");
  if (op.flag("v_num_heads") ? queryHeads != keyHeads : queryHeads % keyHeads != 0)
    op.fail("{} query heads cannot be paired with {} key heads", queryHeads, keyHeads);
  op.requireEqual(sizePerHead(op, operandOfRank(op, "query", 3).size(2), queryHeads),
                  sizePerHead(op, operandOfRank(op, "key", 3).size(2), keyHeads), "the head sizes of query and key");
  linearAttention(op);
}

}  // namespace

void recurrentLayer(OpCall& op, RecurrentCell cell, bool hasSwappedWeights) {
  const MetaTensor& x = operandOfRank(op, "X", 3);
  const bool isBatchFirst = op.flag("layout");
  const SymInt length = x.size(isBatchFirst ? 1 : 0);
  const SymInt batch = x.size(isBatchFirst ? 0 : 1);
  const std::string_view direction = op.string("direction");
  if (direction != "forward" && direction != "reverse" && direction != "bidirectional")
    op.fail("there is no direction '{}'", direction);
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  const SymInt hidden = op.isNone("hidden_size") ? operandOfRank(op, "R", 3).size(hasSwappedWeights ? 1 : 2)
                                                 : SymInt(positiveAttribute(op, "hidden_size"));
  const SymInt gates = static_cast<int64_t>(cell) * hidden;
  auto weights = [&](SymInt width) {
    return hasSwappedWeights ? Dims{directions, width, gates} : Dims{directions, gates, width};
  };
  requireOperandSizes(op, "W", weights(x.size(2)));
  requireOperandSizes(op, "R", weights(hidden));
  requireOperandSizes(op, "B", {directions, 2 * gates});
  requireOperandSizes(op, "P", {directions, 3 * hidden});
  requireOperandSizes(op, "sequence_lens", {batch});
  requireOperandWithin(op, "sequence_lens", 0, length);
  const Dims state = isBatchFirst ? Dims{batch, directions, hidden} : Dims{directions, batch, hidden};
  requireOperandSizes(op, "initial_h", state);
  requireOperandSizes(op, "initial_c", state);

  // The runtime aborts on these.
  if (cell != RecurrentCell::Plain) op.require(batch > 0, "the batch is empty");
  if (cell == RecurrentCell::Gru && op.isNone("sequence_lens")) op.require(length > 0, "the sequence is empty");

  Dims steps = state;
  steps.insertAt(isBatchFirst ? 1 : 0, length);
  op.returns(newTensor(op, steps, x.dtype()), newTensor(op, state, x.dtype()));
  if (cell == RecurrentCell::Lstm) op.returns(newTensor(op, state, x.dtype()));
}

void linearAttention(OpCall& op) {
  const MetaTensor& query = operandOfRank(op, "query", 3);
  const SymInt batch = query.size(0);
  const SymInt length = query.size(1);
  const SymInt keyWidth = operandOfRank(op, "key", 3).size(2);
  const SymInt valueWidth = operandOfRank(op, "value", 3).size(2);
  requireOperandSizes(op, "key", {batch, length, keyWidth});
  requireOperandSizes(op, "value", {batch, length, valueWidth});

  const int64_t queryHeads = positiveAttribute(op, "q_num_heads");
  const int64_t valueHeads = positiveAttribute(op, op.flag("v_num_heads") ? "v_num_heads" : "kv_num_heads");
  const int64_t outputHeads = std::max(queryHeads, valueHeads);
  if (outputHeads % std::min(queryHeads, valueHeads) != 0)
    op.fail("{} query heads cannot be paired with {} value heads", queryHeads, valueHeads);
  const SymInt keySize = sizePerHead(op, query.size(2), queryHeads);
  const SymInt valueSize = sizePerHead(op, valueWidth, valueHeads);
  op.require((keySize > 0) & (keyWidth > 0), "the heads of query and key are empty");
  op.require((mod(keyWidth, keySize) == 0) & (mod(valueHeads * keySize, keyWidth) == 0),
             "a key of width {} cannot serve {} heads of size {}", keyWidth, valueHeads, keySize);
  requireLinearAttentionGate(op, "decay", valueHeads, valueHeads * keySize);
  requireLinearAttentionGate(op, "beta", valueHeads, 1);

  const Dims state = withStateWindow(op, {batch, valueHeads, keySize, valueSize});
  requireOperandSizes(op, "past_state", state);
  const DType stateType = op.isNone("past_state") ? query.dtype() : op.tensor("past_state").dtype();
  op.returns(newTensor(op, {batch, length, outputHeads * valueSize}, query.dtype()), newTensor(op, state, stateType));
  if (!op.isNone("v_num_heads")) op.returns(newTensor(op, {batch, length, valueHeads, keySize, valueSize}, stateType));
}

void causalConvWithState(OpCall& op) {
  const bool isChannelsLast = op.flag("channels_last");
  const MetaTensor& x = operandOfRank(op, "input", isChannelsLast ? std::max<int64_t>(op.tensor(0).rank(), 3) : 3);
  const SymInt channels = isChannelsLast ? product(sizesBetween(x.sizes(), 2, x.rank())) : x.size(1);
  const SymInt taps = operandOfRank(op, "weight", 3).size(2);
  op.require(taps > 0, "the kernel is empty");
  requireOperandSizes(op, "weight", {channels, 1, taps});
  requireOperandSizes(op, "bias", {channels});
  Dims state = x.sizes();
  state[isChannelsLast ? 1 : 2] = (taps - 1) * positiveAttribute(op, "dilation");
  state = withStateWindow(op, state);
  requireOperandSizes(op, "past_state", state);
  op.returns(newSameSizes(op, x), newTensor(op, state, x.dtype()));
}

void registerRecurrentRules(RuleTable& rules) {
  auto add = [&](std::string_view name, RecurrentCell cell, std::string_view inputs, std::string_view rest) {
    rules
        .add(name,
             fmt::format("(Tensor X, Tensor W, Tensor R, Tensor? B=None, Tensor? sequence_lens=None, "
                         "Tensor? initial_h=None{}, *, {}, int layout=0{}",
                         inputs, kRecurrentAttributes, rest),
             [cell](OpCall& op) { recurrentLayer(op, cell); })
        .cost(recurrentFlops);
  };
  add("onnx.RNN.7", RecurrentCell::Plain, "", ") -> (Tensor, Tensor)");
  add("onnx.GRU.7", RecurrentCell::Gru, "", ", int linear_before_reset=0) -> (Tensor, Tensor)");
  add("onnx.LSTM.7", RecurrentCell::Lstm, ", Tensor? initial_c=None, Tensor? P=None",
      ", int input_forget=0) -> (Tensor, Tensor, Tensor)");
  rules
      .add("onnx.LinearAttention.27",
           "(Tensor query, Tensor key, Tensor value, Tensor? past_state=None, Tensor? decay=None, "
           "Tensor? beta=None, *, int chunk_size=64, int kv_num_heads, int q_num_heads, float scale=0.0, "
           "str update_rule=\"gated_delta\", int v_num_heads=0) -> (Tensor, Tensor, Tensor)",
           standardLinearAttention)
      .cost(notCounted(kChunksAreOpen));
  rules
      .add("onnx.CausalConvWithState.27",
           "(Tensor input, Tensor weight, Tensor? bias=None, Tensor? past_state=None, *, "
           "str activation=\"none\", int dilation=1) -> (Tensor, Tensor)",
           causalConvWithState)
      .cost(filterFlops<1>);
}

}  // namespace metatrace::onnx
