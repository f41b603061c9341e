// One step of an optimizer over lists of parameters, gradients and states, in one operator.

#include "aten/optimizer/optimizer.h"
#include "metatrace/ops/op_call.h"

namespace metatrace::aten {
namespace {

struct Step {
  std::string_view name;
  /// The lists that it writes to, after `self` and `grads`.
  std::initializer_list<std::string_view> states;
  bool countsSteps;
  /// The keyword parameters around `lr`.
  std::string_view beforeRate, afterRate;
  /// Only with a float for `lr`, the schema marks `state_steps` as written to.
  bool marksSteps = false;
};

/// A list that the options switch off must be empty.
bool isUnused(OpCall& op, std::string_view list) {
  return (list == "max_exp_avg_sqs" && !op.flag("amsgrad")) ||
         (list == "momentum_buffer_list" && op.decide(op.symFloat("momentum") == 0.0, "whether there is momentum"));
}

void checkStep(OpCall& op) {
  const TensorList params = op.tensors(0);
  for (const MetaTensor* param : params)
    op.require(isFloating(param->dtype()), "the parameters must be floating, not {}", param->dtype());
  const std::vector<Parameter>& parameters = op.rule().schema.parameters();
  for (size_t list = 1; parameters[list].isList; ++list) {
    const std::string_view name = parameters[list].name;
    const TensorList tensors = op.tensors(list);
    const size_t expected = isUnused(op, name) ? 0 : params.size();
    op.require(tensors.size() == expected, "'{}' must hold {} tensors, not {}", name, expected, tensors.size());
    for (size_t i = 0; i < tensors.size() && name != "state_steps"; ++i) {
      const MetaTensor& param = *params[i];
      const MetaTensor& tensor = *tensors[i];
      const bool mayBeNarrower = !param.device().isCpu() && name != "grads" && tensor.dtype() == DType::BFloat16;
      op.require(mayBeNarrower || tensor.dtype() == param.dtype(), "'{}' holds {} for a parameter of {}", name,
                 tensor.dtype(), param.dtype());
      op.require(tensor.device().type == param.device().type, "'{}' is on {} for a parameter on {}", name,
                 tensor.device(), param.device());
      // The CPU's kernels walk the memory without a look at the sizes.
      if (!param.device().isCpu())
        op.requireEqual(tensor.sizes(), param.sizes(), "a parameter's and its state's sizes");
    }
  }
}

/// The gradients change only if it has to unscale them, and the counts of steps never do.
void stepInPlace(OpCall& op) {
  checkStep(op);
  op.writesNothing();
  const std::vector<Parameter>& parameters = op.rule().schema.parameters();
  for (size_t list = 0; parameters[list].isList; ++list) {
    const std::string_view name = parameters[list].name;
    if (name == "state_steps" || (name == "grads" && op.isNone("grad_scale"))) continue;
    for (const MetaTensor* tensor : op.tensors(list)) tensor->storage()->noteWrite();
  }
}

/// The functional form steps on clones of its first lists, and returns them.
void stepOnClones(OpCall& op, size_t lists) {
  checkStep(op);
  for (size_t list = 0; list < lists; ++list) {
    for (const MetaTensor* tensor : op.tensors(list)) {
      op.setDevice(tensor->device());
      op.returns(op.newLike(*tensor));
    }
  }
}

void addStep(RuleTable& rules, const Step& step, std::string_view overload, std::string_view rateType) {
  std::vector<std::string_view> written{"self", "grads"};
  written.insert(written.end(), step.states);
  const bool writesSteps = step.marksSteps && rateType == "float";
  if (writesSteps) written.emplace_back("state_steps");

  std::string marked, plain, results;
  char alias = 'a';
  for (const std::string_view list : written) {
    marked += fmt::format("Tensor({}!)[] {}, ", alias++, list);
    plain += fmt::format("Tensor[] {}, ", list);
    results += results.empty() ? "Tensor[]" : ", Tensor[]";
  }
  const std::string rest = fmt::format("{}*, {}{} lr, {}, Tensor? grad_scale=None, Tensor? found_inf=None",
                                       step.countsSteps && !writesSteps ? "Tensor[] state_steps, " : "",
                                       step.beforeRate, rateType, step.afterRate);
  rules
      .add(fmt::format("aten._fused_{}_.{}", step.name, overload), fmt::format("({}{}) -> ()", marked, rest),
           stepInPlace)
      .devices(DevicePolicy::Mixed);
  rules
      .add(fmt::format("aten._fused_{}.{}", step.name, overload), fmt::format("({}{}) -> ({})", plain, rest, results),
           [lists = written.size()](OpCall& op) { stepOnClones(op, lists); })
      .devices(DevicePolicy::Mixed);
}

}  // namespace

void registerFusedStepRules(RuleTable& rules) {
  constexpr std::string_view kAdam =
      "float beta1, float beta2, float weight_decay, float eps, bool amsgrad, bool maximize";
  const Step steps[] = {
      {"adam", {"exp_avgs", "exp_avg_sqs", "max_exp_avg_sqs"}, true, "", kAdam},
      {"adamw", {"exp_avgs", "exp_avg_sqs", "max_exp_avg_sqs"}, true, "", kAdam},
      {"adagrad", {"state_sums"}, true, "", "float lr_decay, float weight_decay, float eps, bool maximize", true},
      {"sgd",
       {"momentum_buffer_list"},
       false,
       "float weight_decay, float momentum, ",
       "float dampening, bool nesterov, bool maximize, bool is_first_step"},
  };
  for (const Step& step : steps) {
    addStep(rules, step, "default", "float");
    addStep(rules, step, "tensor_lr", "Tensor");
  }
}

}  // namespace metatrace::aten
