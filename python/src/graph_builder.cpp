// `GraphBuilder` for `metatrace._fx`, which walks an FX graph and says what it finds.

#include "metatrace/graph/builder.h"

#include "inference.h"
#include "metatrace/frontends/exports.h"
#include "metatrace/symbolic/parser.h"
#include "rules.h"
#include "tensor.h"

#include <nanobind/stl/complex.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

namespace metatrace::python {
namespace {

using namespace nb::literals;
using Items = nb::typed<nb::iterable, AnyObject>;
using Bound = std::optional<int64_t>;
using Index = std::optional<uint32_t>;

/// Its methods trust their caller with indices and with the nesting of blocks.
class PyBuilder {
public:
  GraphBuilder* operator->() {
    if (isFinished_) throw InputError("the graph is finished");
    return &builder_;
  }
  ShapeEnv& env() { return (*this)->env(); }
  ArgArena& arena() { return (*this)->arena(); }

  template <class Change>
  void changeInput(size_t position, const Change& change) {
    Input input = (*this)->graph().inputs.at(position);
    change(input);
    builder_.describeInput(position, std::move(input));
  }
  template <class Change>
  void changeLastInput(const Change& change) {
    changeInput((*this)->graph().inputs.size() - 1, change);
  }

  /// A Python literal, a formula, an `Arg`, or a list of these.
  Arg toArg(nb::handle object) {
    if (object.is_none()) return {};
    if (nb::isinstance<Arg>(object)) return nb::cast<Arg>(object);
    if (nb::isinstance<nb::list>(object)) return Arg::ofList(arena().save(toArgs(object)));
    if (nb::isinstance<nb::str>(object)) return Arg(arena().save(nb::cast<std::string_view>(object)));
    if (!PyComplex_Check(object.ptr())) return Arg::ofScalar(FormulaReader(env()).scalar(object));
    const auto number = nb::cast<std::complex<double>>(object);
    return Arg(Complex{number.real(), number.imag()});
  }

  std::vector<Arg> toArgs(nb::handle items) {
    std::vector<Arg> args;
    for (const nb::handle item : items) args.push_back(toArg(item));
    return args;
  }

  Arg withRecord(ValueId value, Index record) {
    (*this)->setRecord(value, record.value_or(kNoId));
    return Arg::ofValue(value);
  }

  PyInference finish(const Items& outputs) {
    std::vector<Arg> args = toArgs(outputs);
    (*this)->findBackwardPass(args);
    findDefaultDTypes(builder_);
    std::shared_ptr<const Graph> graph = builder_.finish(std::move(args));
    isFinished_ = true;
    return infer(std::move(graph), rules_);
  }

  /// The names that the operator's rule gives the parameters that can be passed by position.
  nb::typed<nb::list, nb::str> positionalNames(std::string_view op) const {
    nb::list names;
    if (const Rule* rule = tableOf(rules_).find(op))
      for (const Parameter& parameter : rule->schema.parameters())
        if (!parameter.isKeywordOnly) names.append(parameter.name);
    return names;
  }

private:
  std::shared_ptr<const RuleTable> rules_ = registeredRules();
  GraphBuilder builder_{tableOf(rules_)};
  bool isFinished_ = false;
};

using BuilderRef = PyBuilder&;

IntObject declare(BuilderRef self, std::string name, Bound min, Bound max, Bound example, std::string meaning) {
  ShapeEnv& env = self.env();
  return toPython(env.newSymbol(std::move(name), {min, max}, example, {.reason = std::move(meaning)}), env);
}

IntObject declareUnbacked(BuilderRef self, std::string name, Bound min, Bound max) {
  ShapeEnv& env = self.env();
  return toPython(env.newUnbacked({min, max}, "a size that PyTorch records as depending on data", std::move(name)),
                  env);
}

AnyObject parse(BuilderRef self, std::string_view text, const AnyObject& resolve) {
  const ShapeEnv& env = self.env();
  auto valueOf = [&](std::string_view name) { return FormulaReader(env).scalar(resolve(name)); };
  return toPython(parseExpression(text, valueOf), env);
}

uint32_t recordTensor(BuilderRef self, const AnyObject& dtype, const AnyObject& device, const DimsObject& sizes,
                      const DimsObject& strides, const IntObject& offset, bool isConj, bool isNeg, bool requiresGrad) {
  FormulaReader reader(self.env());
  TensorMeta meta{.sizes = reader.dims(sizes), .strides = reader.dims(strides), .offset = reader.integer(offset)};
  meta.dtype = toDType(dtype);
  meta.isConj = isConj;
  meta.isNeg = isNeg;
  meta.requiresGrad = requiresGrad;
  return self->addRecord(TensorRecord{std::move(meta), toDevice(device)});
}

/// Says what the last input of the top block is.
void describeWeight(BuilderRef self, std::string_view kind, std::string_view target, Index storage,
                    int64_t storageBytes) {
  self.changeLastInput([&](Input& input) {
    input.kind = parseInputKind(kind).value_or(Input::Kind::Constant);
    input.target = self.arena().save(target);
    input.storage = storage.value_or(kNoId);
    input.storageBytes = storageBytes;
  });
}

/// `valueOf` takes a constant's target, and gives its integer, or None if it has no data.
void setLoopLiterals(BuilderRef self, const AnyObject& valueOf) {
  for (const size_t position : loopLiterals(self->graph()))
    self.changeInput(position, [&](Input& input) {
      if (const nb::object value = valueOf(input.target); !value.is_none())
        input.elements = self.arena().save({{self.toArg(value)}});
    });
}

/// Each argument is a pair of its name, which may be empty, and its value.
void addNode(BuilderRef self, std::string_view op, const Items& arguments, const Items& outputs, const Arg& module,
             const Arg& source, bool isGradEnabled) {
  std::vector<NamedArg> args;
  for (const nb::handle pair : arguments) args.push_back({self.toArg(pair[0]).string(), self.toArg(pair[1])});
  self->addCall(op, args, self.toArgs(outputs), {{module.string(), source.string()}, isGradEnabled});
}

void bindArg(nb::module_& module) {
  nb::class_<Arg>(module, "Arg",
                  "An argument that is no plain Python value. One that a builder gave is of use while that builder is.")
      .def_static("dtype", [](const AnyObject& dtype) { return Arg(toDType(dtype)); })
      .def_static("device", [](const AnyObject& device) { return Arg(toDevice(device)); })
      .def_static("layout", [](const AnyObject& layout) { return Arg(toLayout(layout)); })
      .def_static("memory_format", [](const AnyObject& format) { return Arg(toMemoryFormat(format)); });
}

}  // namespace

void bindGraphBuilder(nb::module_& module) {
  bindArg(module);
  module.def("innermost_source", innermostSource);
  module.def("is_models_module", isModelsModule);
  nb::class_<GuardedInputs>(module, "GuardedInputs")
      .def(nb::init())
      .def("add", &GuardedInputs::add)
      .def("find", &GuardedInputs::find);
  module.def("enforced_minimum", enforcedMinimum);
  nb::class_<PyBuilder>(module, "GraphBuilder")
      .def(nb::init())
      .def("set_target", [](BuilderRef self, const Target& target) { self->setTarget(target); })
      .def("declare", declare, "name"_a, "min"_a.none(), "max"_a.none(), "example"_a.none(), "meaning"_a)
      .def("declare_unbacked", declareUnbacked, "name"_a, "min"_a.none(), "max"_a.none())
      .def("parse", parse, "text"_a, "resolve"_a)
      .def("require",
           [](BuilderRef self, const BoolObject& condition, std::string reason) {
             const SymBool guard = FormulaReader(self.env()).condition(condition);
             if (!guard.isTrue()) self->addCheck(guard, {.reason = std::move(reason)}, /*afterCalls=*/0);
           })
      .def("warn", [](BuilderRef self, std::string warning) { self->addWarning(std::move(warning)); })
      .def("record_tensor", recordTensor)
      .def("record_scalar",
           [](BuilderRef self, const AnyObject& value) { return self->addRecord(self.toArg(value).scalar()); })
      .def("text", [](BuilderRef self, const nb::str& text) { return self.toArg(text); })
      .def(
          "add_input",
          [](BuilderRef self, std::string_view name, Index record) {
            return self.withRecord(self->addInput(name), record);
          },
          "name"_a, "record"_a.none())
      .def("describe_weight", describeWeight, "kind"_a, "target"_a, "storage"_a.none(), "storage_bytes"_a)
      .def("set_loop_literals", setLoopLiterals)
      .def("mark_transient",
           [](BuilderRef self) { self.changeLastInput([](Input& input) { input.isPersistent = false; }); })
      .def(
          "add_value",
          [](BuilderRef self, std::string_view name, Index record) {
            return self.withRecord(self->addValue(name), record);
          },
          "name"_a, "record"_a.none())
      .def("record_lifetimes", [](BuilderRef self) { self->recordLifetimes(); })
      .def("drop", [](BuilderRef self, const Arg& value) { self->drop(value.value(), /*afterCalls=*/0); })
      .def("positional_names", &PyBuilder::positionalNames)
      .def("add_node", addNode)
      .def("begin_block", [](BuilderRef self) { return Arg::ofGraph(self->beginBlock()); })
      .def("end_block", [](BuilderRef self, const Items& outputs) { self->endBlock(self.toArgs(outputs)); })
      .def("add_output_role",
           [](BuilderRef self, std::string_view kind, std::string_view target) {
             self->addOutputRole({kind, target});
           })
      .def("finish", &PyBuilder::finish);
}

}  // namespace metatrace::python
