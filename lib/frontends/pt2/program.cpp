#include "pt2/program.h"

#include "metatrace/frontends/exports.h"
#include "pt2/graph_reader.h"
#include "pt2/guards.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>

#include <deque>

namespace metatrace::pt2 {
namespace {

/// A higher minor version only adds fields, and is read.
constexpr int64_t kSchemaMajor = 8;
constexpr int64_t kMinorOfPyTorch29 = 14;

using simdjson::ondemand::object;

/// Returns the minor version.
int64_t checkVersion(object program) {
  object version = at(program, "schema_version").get_object();
  const int64_t major = at(version, "major");
  const int64_t minor = at(version, "minor");
  if (major == kSchemaMajor) return minor;
  const bool isNewer = major > kSchemaMajor;
  throw InputError(fmt::format("its schema version is {}.{}, which is {} than the version {} that this release reads{}",
                               major, minor, isNewer ? "newer" : "older", kSchemaMajor,
                               isNewer ? "" : ", so export it again with PyTorch 2.6 or later"));
}

/// Empty if the file does not say, or if a build gave itself a version that is no release's.
std::optional<TorchVersion> writerOf(object program) {
  std::string_view text;
  if (at(program, "torch_version").get(text) != simdjson::SUCCESS) return std::nullopt;
  try {
    return parseTorchVersion(text);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// PyTorch 2.6 writes `-Infinity` and `NaN` as they are, which is no JSON.
std::string withNonFiniteQuoted(llvm::StringRef text) {
  if (!text.contains("Infinity") && !text.contains("NaN")) return text.str();
  std::string quoted;
  for (bool isInString = false; !text.empty();) {
    const llvm::StringRef before = text;
    const bool isBare =
        !isInString && (text.consume_front("-Infinity") || text.consume_front("Infinity") || text.consume_front("NaN"));
    if (!isBare) {
      isInString ^= text.front() == '"';
      text = text.substr(text.front() == '\\' ? 2 : 1);
    }
    const std::string_view taken = before.drop_back(text.size());
    quoted += isBare ? fmt::format("\"{}\"", taken) : std::string(taken);
  }
  return quoted;
}

class ProgramReader {
public:
  ProgramReader(const ZipArchive& zip, const ProgramFiles& files, const RuleTable& rules)
      : zip_(zip), files_(files), rules_(rules), builder_(rules),
        text_(zip.read(*files.model, buffer_, simdjson::SIMDJSON_PADDING)) {}

  std::shared_ptr<const Graph> read() {
    try {
      return readDocument(open());
    } catch (const std::exception&) {
      // The version stands last in the file. It is the better explanation, if it is one.
      checkVersion(open().get_object());
      throw;
    }
  }

private:
  simdjson::ondemand::document& open() {
    return document_ = parser_.iterate(text_, text_.size() + simdjson::SIMDJSON_PADDING);
  }

  Json parsed(std::string_view text) { return parsers_.emplace_back().parse(withNonFiniteQuoted(text)).value(); }

  std::optional<Json> parsedField(object& json, std::string_view key) {
    auto field = at(json, key);
    if (field.error() == simdjson::NO_SUCH_FIELD) return std::nullopt;
    if (field.type().value() == simdjson::ondemand::json_type::null) return std::nullopt;
    if (field.type().value() == simdjson::ondemand::json_type::array)
      return parsed(field.get_array().value().raw_json());
    return parsed(field.get_object().value().raw_json());
  }

  std::shared_ptr<const Graph> readDocument(simdjson::ondemand::document& document) {
    object program = document.get_object();
    object module = at(program, "graph_module").get_object();
    // A node takes about 2,000 bytes of JSON. Room that goes unused is never touched, and growing would copy them all.
    const size_t nodes = std::min(text_.size() / 1000, GraphBuilder::kMostNodes);
    builder_.reserve(nodes, nodes, 0);
    GraphContents contents = readGraph(at(module, "graph").get_object(), builder_, rules_);
    const Json signature = parsed(at(module, "signature").get_object().value().raw_json());
    CallSignature call;
    if (const std::optional<Json> modules = parsedField(module, "module_call_graph");
        modules && modules->get_array().size() > 0)
      call.signature = optionalField(modules->at(0), "signature");
    call.namedTuples = parsedField(module, "treespec_namedtuple_fields");

    RecordReader records(builder_, parsed(at(program, "range_constraints").get_object().value().raw_json()));
    const bool isBeforePyTorch29 = checkVersion(program) < kMinorOfPyTorch29;
    builder_.setHasRecordedOffsets(!isBeforePyTorch29);
    builder_.setTarget({.torch = writerOf(program).value_or(isBeforePyTorch29 ? TorchVersion{2, 8} : kNewestTorch)});
    contents.records.resize(builder_.graph().values.size());
    records.read(contents.records);
    records.addDerivedRanges();
    call.userInputs = classifyInputs(signature["input_specs"], contents.inputs);
    tieWeights(zip_, files_.weights, files_.constants, builder_);
    readOutputRoles(signature["output_specs"]);
    if (const std::optional<Json> guards = parsedField(program, "guards_code")) addGuards(*guards, call, builder_);
    if (isBeforePyTorch29 &&
        llvm::any_of(builder_.graph().env.symbols(), [](const Symbol& symbol) { return !symbol.isUnbacked; }))
      builder_.addWarning("PyTorch saves guards only from 2.9 on, so sizes at which the model would "
                          "take another branch are not refused");
    findDefaultDTypes(builder_);
    builder_.findBackwardPass(contents.outputs);
    return builder_.finish(std::move(contents.outputs));
  }

  /// Returns the inputs that the caller passes.
  std::vector<Arg> classifyInputs(simdjson::dom::array specs, const std::vector<Arg>& inputs) {
    if (specs.size() != inputs.size()) throw InputError("the graph's signature does not match its inputs");
    const Graph& graph = builder_.graph();
    std::vector<Arg> userInputs;
    auto given = inputs.begin();
    size_t position = 0;
    for (const Json spec : specs) {
      const auto [kind, details] = unionOf(spec);
      const Arg& arg = *given++;
      if (kind == "user_input" || kind == "constant_input") userInputs.push_back(arg);
      if (arg.isList()) throw InputError("an input of the graph is a list");
      if (arg.kind() != Arg::Kind::Value) continue;
      Input input;
      if (kind != "user_input")
        input.kind = kind == "parameter" ? Input::Kind::Parameter
                     : kind == "buffer"  ? Input::Kind::Buffer
                                         : Input::Kind::Constant;
      if (const std::optional<Json> target = optionalField(details, std::string(kind) + "_name"))
        input.target = builder_.arena().save(target->get_string().value());
      if (const std::optional<Json> isPersistent = optionalField(details, "persistent"))
        input.isPersistent = isPersistent->get_bool().value();
      if (kind != "token" && kind != "custom_obj" && !graph.recordOf(arg.value()))
        throw InputError(fmt::format("the input {} has no recorded sizes", graph.values[arg.value()].name));
      builder_.describeInput(position++, std::move(input));
    }
    return userInputs;
  }

  void readOutputRoles(simdjson::dom::array specs) {
    for (const Json spec : specs) {
      const auto [kind, details] = unionOf(spec);
      OutputRole role{kind, {}};
      for (const auto [key, field] : details.get_object())
        if (key.ends_with("_name")) role.target = field.get_string().value();
      builder_.addOutputRole(role);
    }
  }

  const ZipArchive& zip_;
  const ProgramFiles& files_;
  const RuleTable& rules_;
  GraphBuilder builder_;
  std::string buffer_;
  std::string_view text_;
  simdjson::ondemand::parser parser_;
  simdjson::ondemand::document document_;
  std::deque<simdjson::dom::parser> parsers_;
};

}  // namespace

std::shared_ptr<const Graph> readProgram(const ZipArchive& zip, const ProgramFiles& files, const RuleTable& rules) {
  try {
    return ProgramReader(zip, files, rules).read();
  } catch (const simdjson::simdjson_error& error) {
    const simdjson::error_code code = error.error();
    if (code == simdjson::MEMALLOC) throw std::bad_alloc();
    const bool isSchema = code == simdjson::NO_SUCH_FIELD || code == simdjson::INCORRECT_TYPE ||
                          code == simdjson::INDEX_OUT_OF_BOUNDS || code == simdjson::NUMBER_OUT_OF_RANGE;
    throw InputError(isSchema ? "its JSON is not an exported program: a field is missing or of the wrong type"
                              : "its graph is not valid JSON");
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    throw InputError(error.what());
  }
}

}  // namespace metatrace::pt2
