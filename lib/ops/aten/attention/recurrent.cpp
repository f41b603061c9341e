// Recurrent layers and their cells. A layer is answered whole, so its sequence length stays symbolic.

#include "aten/attention/attention.h"
#include "aten/attention/attention_flops.h"
#include "aten/attention/recurrent_training.h"
#include "aten/eager.h"
#include "aten/elementwise.h"
#include "aten/scratch.h"
#include "aten/views.h"

namespace metatrace::aten {
namespace {

struct Cell {
  std::string_view name;
  /// How many blocks of the hidden size its weights stack.
  int64_t gates;

  bool isLstm() const { return gates == 4; }
  bool isGru() const { return gates == 3; }
};

constexpr Cell kCells[] = {{"lstm", 4}, {"gru", 3}, {"rnn_tanh", 1}, {"rnn_relu", 1}};

/// The hidden state, and for an LSTM the cell state after it. Each has that rank and the input's dtype.
TensorList readStates(OpCall& op, const Cell& cell, int64_t rank) {
  const MetaTensor& input = op.tensor(0);
  TensorList states = cell.isLstm() ? op.tensors("hx") : TensorList{&op.tensor("hx")};
  op.require(!cell.isLstm() || states.size() == 2, "an LSTM takes 2 states, not {}", states.size());
  for (const MetaTensor* state : states) {
    op.require(state && state->rank() == rank, "a state must have {} dimensions", rank);
    op.require(state->dtype() == input.dtype(), "dtypes differ: {} and {}", input.dtype(), state->dtype());
  }
  return states;
}

void requireParameter(OpCall& op, const MetaTensor* parameter, const Dims& sizes) {
  op.require(parameter != nullptr, "a parameter is missing");
  op.requireEqual(parameter->sizes(), sizes, "a parameter's sizes and those that the input and the states call for");
  const DType dtype = op.tensor(0).dtype();
  op.require(parameter->dtype() == dtype, "dtypes differ: {} and {}", dtype, parameter->dtype());
}

/// Checks the parameters of each layer and direction in turn: two weights, any two biases, and any projection.
void requireLayerParameters(OpCall& op, const Cell& cell, const TensorList& states, int64_t layers,
                            int64_t directions) {
  const SymInt output = states.front()->size(2);
  const SymInt hidden = states.back()->size(2);
  const SymInt rows = cell.gates * hidden;
  const bool hasBiases = op.flag("has_biases");
  const bool projects = op.decide(output != hidden, "whether the LSTM has projections");
  const TensorList parameters = op.tensors("params");
  const int64_t count = layers * directions * (2 + (hasBiases ? 2 : 0) + (projects ? 1 : 0));
  op.require(std::ssize(parameters) == count, "the layers take {} parameters, not {}", count, parameters.size());

  const MetaTensor* const* next = parameters.begin();
  for (int64_t i = 0; i < layers * directions; ++i) {
    requireParameter(op, *next++, {rows, i < directions ? op.tensor(0).size(-1) : directions * output});
    requireParameter(op, *next++, {rows, output});
    for (int bias = 0; hasBiases && bias < 2; ++bias) requireParameter(op, *next++, {rows});
    if (projects) requireParameter(op, *next++, {output, hidden});
  }
}

const MetaTensor& inputOfRank(OpCall& op, int64_t rank) {
  const MetaTensor& input = op.tensor(0);
  op.require(input.rank() == rank, "the input must have {} dimensions, not {}", rank, input.rank());
  return input;
}

/// Checks the layers against their states, and returns the number of features that they put out.
SymInt checkLayers(OpCall& op, const Cell& cell, const TensorList& states, SymInt batch) {
  const int64_t directions = op.flag("bidirectional") ? 2 : 1;
  const int64_t layers = op.integer("num_layers");
  op.require(layers > 0 && layers <= INT32_MAX, "there cannot be {} layers", layers);
  for (const MetaTensor* state : states) {
    op.requireEqual(state->size(0), layers * directions, "a state's first size and the layers times the directions");
    op.requireEqual(batch, state->size(1), "batch sizes");
  }
  requireLayerParameters(op, cell, states, layers, directions);
  return directions * states.front()->size(2);
}

void returnStates(OpCall& op, const TensorList& states, SymInt batch) {
  for (const MetaTensor* state : states)
    op.returns(op.newContiguous({state->size(0), batch, state->size(2)}, state->dtype()));
}

void recurrentLayers(OpCall& op, const Cell& cell) {
  const MetaTensor& input = inputOfRank(op, 3);
  const TensorList states = readStates(op, cell, 3);
  const bool isBatchFirst = op.flag("batch_first");
  const SymInt length = input.size(isBatchFirst ? 1 : 0);
  const SymInt batch = input.size(isBatchFirst ? 0 : 1);
  op.require(length > 0, "the sequence is empty");
  MetaTensor output = op.newContiguous({length, batch, checkLayers(op, cell, states, batch)}, input.dtype());
  op.returns(isBatchFirst ? transpose(op, output, 0, 1) : std::move(output));
  returnStates(op, states, batch);
}

/// The input holds the steps of packed sequences, one row each.
void packedLayers(OpCall& op, const Cell& cell) {
  const MetaTensor& data = inputOfRank(op, 2);
  const TensorList states = readStates(op, cell, 3);
  const SymInt batch = states.front()->size(1);
  op.returns(op.newContiguous({data.size(0), checkLayers(op, cell, states, batch)}, data.dtype()));
  returnStates(op, states, batch);
}

/// Eager has several implementations, each of which works on one layer and direction at a time. None holds more than
/// the gates of every step, a few copies of a layer's input and output, and copies of the weights and of the states.
SymInt layersScratch(OpCall& op) {
  if (op.tracksGrad() && op.integer("num_layers") == 1 && !op.flag("batch_first")) return trainingScratch(op);
  if (op.tracksGrad()) op.unsupported("what autograd keeps of its layers is not modelled");
  op.countsAtMost();
  const MetaTensor& input = op.tensor(0);
  const TensorList parameters = op.tensors("params");
  const SymInt rows = product(std::span<const SymInt>(input.sizes()).first(input.rank() - 1));
  const SymInt gates = parameters.front()->size(0);
  SymInt elements = rows * (2 * gates + 2 * input.size(-1) + 4 * op.result().size(-1));
  for (const MetaTensor* parameter : parameters) elements += 2 * parameter->numel();
  elements += 8 * op.result(1).size(0) * op.result(1).size(1) * gates;
  return elements * std::max<int64_t>(itemSize(input.dtype()), 4);
}

void recurrentCell(OpCall& op, const Cell& cell) {
  const MetaTensor& input = inputOfRank(op, 2);
  const TensorList states = readStates(op, cell, 2);
  const Dims sizes{input.size(0), states.front()->size(1)};
  const SymInt rows = cell.gates * sizes[1];
  for (const MetaTensor* state : states) op.requireEqual(state->sizes(), sizes, "a state's sizes and the result's");
  requireParameter(op, &op.tensor("w_ih"), {rows, input.size(1)});
  requireParameter(op, &op.tensor("w_hh"), {rows, sizes[1]});
  for (const MetaTensor* bias : {op.optionalTensor("b_ih"), op.optionalTensor("b_hh")})
    if (bias) requireParameter(op, bias, {rows});

  for (const MetaTensor* state : states) {
    MetaTensor gate = op.newContiguous(sizes, input.dtype());
    // Without a fused kernel, a GRU's result starts as `hidden - gate`.
    const bool followsState = cell.isGru() && !op.device().isCuda();
    op.returns(followsState ? elementwise(op, {state, &gate}, input.dtype()) : std::move(gate));
  }
}

SymInt layersFlops(OpCall& op) { return projectionFlops(op, {"params"}); }
SymInt cellFlops(OpCall& op) { return projectionFlops(op, {"w_ih", "w_hh"}); }

/// CUDA's kernels take both products without their biases.
void fusedCellSteps(OpCall& op, const Cell& cell, const TensorList& states) {
  auto gatesOf = [&](const MetaTensor& source, ArgKey weight) {
    return op.call("aten.matmul.default", {source, op.call("aten.t.default", {op.arg(weight)})});
  };
  const MetaTensor ofInput = gatesOf(op.tensor(0), "w_ih");
  const MetaTensor ofState = gatesOf(*states.front(), "w_hh");
  const auto [hidden, second] =
      op.callFor<2>(cell.isLstm() ? "aten._thnn_fused_lstm_cell.default" : "aten._thnn_fused_gru_cell.default",
                    {ofInput, ofState, states.back(), op.arg("b_ih"), op.arg("b_hh")});
  op.returns(hidden);
  if (cell.isLstm()) op.returns(second);
}

void cellSteps(OpCall& op, const Cell& cell) {
  const TensorList states = readStates(op, cell, 2);
  if (op.device().isCuda() && cell.gates > 1) return fusedCellSteps(op, cell, states);
  const MetaTensor& state = *states.front();
  auto ofInput = [&] { return op.call("aten.linear.default", {inputOfRank(op, 2), op.arg("w_ih"), op.arg("b_ih")}); };
  auto addTo = [&](const MetaTensor& a, const MetaTensor& b) { return op.call("aten.add_.Tensor", {a, b}); };
  auto gate = [&](const MetaTensor& gates, int64_t index) {
    return op.call("aten.narrow.default", {gates, 1, index * state.size(1), state.size(1)});
  };
  auto sigmoid = [&](const MetaTensor& self) { return op.call("aten.sigmoid_.default", {self}); };
  const MetaTensor gates = op.call("aten.linear.default", {state, op.arg("w_hh"), op.arg("b_hh")});
  if (cell.isGru()) {
    const MetaTensor others = ofInput();
    const MetaTensor reset = sigmoid(addTo(gate(gates, 0), gate(others, 0)));
    const MetaTensor update = sigmoid(addTo(gate(gates, 1), gate(others, 1)));
    const MetaTensor candidate = op.call(
        "aten.tanh_.default", {eager::add(op, gate(others, 2), op.call("aten.mul_.Tensor", {gate(gates, 2), reset}))});
    return op.returns(addTo(op.call("aten.mul_.Tensor", {eager::sub(op, state, candidate), update}), candidate));
  }
  if (!cell.isLstm())
    return op.returns(
        op.call(cell.name == "rnn_tanh" ? "aten.tanh.default" : "aten.relu.default", {addTo(gates, ofInput())}));
  addTo(gates, ofInput());
  const MetaTensor memory = eager::mul(op, sigmoid(gate(gates, 1)), states.back());
  addTo(memory, eager::mul(op, sigmoid(gate(gates, 0)), op.call("aten.tanh_.default", {gate(gates, 2)})));
  op.returns(eager::mul(op, sigmoid(gate(gates, 3)), op.call("aten.tanh.default", {memory})), memory);
}

}  // namespace

void registerRecurrentRules(RuleTable& rules) {
  for (const Cell& cell : kCells) {
    const std::string_view state = cell.isLstm() ? "Tensor[]" : "Tensor";
    const std::string layers = fmt::format(
        "{} hx, Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, bool bidirectional",
        state);
    const std::string_view results = cell.isLstm() ? "(Tensor, Tensor, Tensor)" : "(Tensor, Tensor)";
    rules
        .add(fmt::format("aten.{}.input", cell.name),
             fmt::format("(Tensor input, {}, bool batch_first) -> {}", layers, results),
             [&cell](OpCall& op) { recurrentLayers(op, cell); })
        .autocast(CastPolicy::Unknown)
        .cost(layersFlops)
        .effects({.isRandom = true, .onlyIf = "train"})
        .scratch(layersScratch);
    rules
        .add(fmt::format("aten.{}.data", cell.name),
             fmt::format("(Tensor data, Tensor batch_sizes, {}) -> {}", layers, results),
             [&cell](OpCall& op) { packedLayers(op, cell); })
        .autocast(CastPolicy::Unknown)
        .cost(layersFlops)
        .effects({.isRandom = true, .onlyIf = "train"})
        .devices(DevicePolicy::Same, {"batch_sizes"})
        .scratch(layersScratch);
    rules
        .add(fmt::format("aten.{}_cell.default", cell.name),
             fmt::format("(Tensor input, {} hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None) -> {}",
                         state, cell.isLstm() ? "(Tensor, Tensor)" : "Tensor"),
             [&cell](OpCall& op) { recurrentCell(op, cell); })
        .autocast(CastPolicy::BySteps, CastPolicy::Lower)
        .cost(cellFlops)
        .steps([&cell](OpCall& op) { cellSteps(op, cell); });
  }
}

}  // namespace metatrace::aten
