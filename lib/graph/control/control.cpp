#include "control/control.h"

#include "control/onnx/subgraphs.h"

namespace metatrace {

std::span<const ControlOperator> controlOperators() {
  using enum ControlOperator::Arguments;
  static ArgArena arena;
  auto schema = [](std::string_view text) { return Schema(text, arena); };
  constexpr std::string_view kCall = "(str op, Any?[] args, Any[] kwargs) -> Any[]";
  static const ControlOperator operators[] = {
      {"higher_order.cond", schema("(Any pred, Any true_fn, Any false_fn, Any[] operands) -> Any[]"), Fixed, runCond},
      {"higher_order.wrap_with_set_grad_enabled", schema("(bool enable_grad, Any wrapped_func, Any[] args) -> Any[]"),
       Variadic, runWithGradMode},
      {"higher_order.wrap_with_autocast",
       schema("(str device_type, ScalarType? dtype, bool enabled, bool? cache_enabled, Any wrapped_func, Any[] args) "
              "-> Any[]"),
       Variadic, runWithAutocast},
      {"higher_order.invoke_subgraph", schema("(Any subgraph, str? identifier, Any?[] operands) -> Any[]"), Variadic,
       runInvokeSubgraph},
      {"higher_order.hints_wrapper", schema("(Any body_fn, Any?[] args, Any kwargs, Any hints) -> Any[]"), Fixed,
       [](Interpreter& interpreter, const Node& node) {
         return interpreter.runBlock(node.args[0].graph(), node.args[1].list());
       }},
      {"higher_order.while_loop",
       schema("(Any cond_fn, Any body_fn, Any[] carried_inputs, Any?[] additional_inputs, *, "
              "str mutated_arg_indices=\"\") -> Any[]"),
       Fixed, runWhileLoop},
      {"higher_order.scan",
       schema("(Any combine_fn, Any[] init, Any[] xs, Any?[] additional_inputs, *, str mutated_arg_indices=\"\") -> "
              "Any[]"),
       Fixed, runScan},
      {"higher_order.map_impl", schema("(Any f, Any[] xs, Any?[] pos_args, *, str mutated_arg_indices=\"\") -> Any[]"),
       Fixed, runMap},
      {"higher_order.associative_scan", schema("(Any combine_fn, Any[] xs, Any?[] additional_inputs) -> Any[]"), Fixed,
       runAssociativeScan},
      {"higher_order.auto_functionalized", schema(kCall), Call, runAutoFunctionalized},
      {"higher_order.auto_functionalized_v2", schema(kCall), Call, runAutoFunctionalizedV2},
      {"higher_order.with_effects", schema("(Any token, str op, Any?[] args, Any[] kwargs) -> Any[]"), Call,
       runWithEffects},
      {"higher_order.flex_attention",
       schema("(Tensor query, Tensor key, Tensor value, Any score_mod, Any?[] block_mask, Any scale, "
              "Any kernel_options, Any[] score_mod_other_buffers=[], Any[] mask_mod_other_buffers=[]) -> "
              "(Tensor, Tensor, Tensor)"),
       Fixed, runFlexAttention},
      {"higher_order.flex_attention_backward",
       schema("(Tensor query, Tensor key, Tensor value, Tensor out, Tensor logsumexp, Tensor? grad_out, "
              "Tensor? grad_logsumexp, Any fw_graph, Any joint_graph, Any?[] block_mask, Any scale, "
              "Any kernel_options, Any[] score_mod_other_buffers=[], Any[] mask_mod_other_buffers=[]) -> Any[]"),
       Fixed, runFlexAttentionBackward},
      {"onnx.If.1",
       schema("(Tensor cond, *, Any then_branch, Any else_branch, Any[] then_branch_captures, "
              "Any[] else_branch_captures) -> Any[]"),
       Fixed, onnx::runIf},
      {"onnx.Loop.1",
       schema("(Tensor? M=None, Tensor? cond=None, Any[] v_initial=[], *, Any body, Any[] body_captures) -> Any[]"),
       Fixed, onnx::runLoop},
      {"onnx.Scan.8",
       schema("(Tensor? sequence_lens, Tensor[] inputs, *, Any body, Any[] body_captures, int num_scan_inputs, "
              "int[] directions=[]) -> Any[]"),
       Fixed, onnx::runBatchedScan},
      {"onnx.Scan.9",
       schema("(Tensor[] inputs, *, Any body, Any[] body_captures, int num_scan_inputs, int[] scan_input_axes=[], "
              "int[] scan_output_axes=[], int[] scan_input_directions=[], int[] scan_output_directions=[]) -> Any[]"),
       Fixed, onnx::runScan},
      {"onnx.SequenceMap.17", schema("(Any[] inputs, *, Any body, Any[] body_captures) -> Any[]"), Fixed,
       onnx::runSequenceMap},
  };
  return operators;
}

const ControlOperator* findControlOperator(std::string_view name) {
  for (const ControlOperator& candidate : controlOperators())
    if (candidate.name == name) return &candidate;
  return nullptr;
}

Result callBuiltin(ShapeEnv& env, std::string_view op, std::initializer_list<Arg> args) {
  const Rule& rule = *RuleTable::builtin().find(op);
  std::vector<NamedArg> given;
  for (const Arg& arg : args) given.push_back({{}, arg});
  std::vector<Arg> bound(rule.schema.parameters().size());
  rule.schema.bind(given, bound);
  std::vector<Result> results;
  applyRule(rule, env, bound, results);
  return results.at(0);
}

}  // namespace metatrace
