#include "pt2/program.h"

#include "pt2/graph_reader.h"
#include "pt2/guards.h"

#include <fmt/core.h>

#include <deque>

namespace metatrace::pt2 {
namespace {

static_assert(kJsonPadding >= simdjson::SIMDJSON_PADDING);

/// A higher minor version only adds fields, and is read.
constexpr int64_t kSchemaMajor = 8;

using simdjson::ondemand::object;

void checkVersion(object program) {
  object version = program["schema_version"].get_object();
  const int64_t major = version["major"];
  if (major == kSchemaMajor) return;
  throw InputError(fmt::format("its schema version is {}.{}, which is {} than the version {} that this release reads",
                               major, version["minor"].get_int64().value(), major > kSchemaMajor ? "newer" : "older",
                               kSchemaMajor));
}

class ProgramReader {
public:
  ProgramReader(const ProgramFiles& files, const RuleTable& rules) : files_(files), rules_(rules), builder_(rules) {}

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
    const std::string_view text = files_.model;
    return document_ = parser_.iterate(text, text.size() + kJsonPadding);
  }

  Json parsed(std::string_view text) { return parseJson(parsers_.emplace_back(), text); }

  std::optional<Json> parsedField(object& json, std::string_view key) {
    auto field = json[key];
    if (field.error() == simdjson::NO_SUCH_FIELD) return std::nullopt;
    if (field.type().value() == simdjson::ondemand::json_type::null) return std::nullopt;
    if (field.type().value() == simdjson::ondemand::json_type::array)
      return parsed(field.get_array().value().raw_json());
    return parsed(field.get_object().value().raw_json());
  }

  std::shared_ptr<const Graph> readDocument(simdjson::ondemand::document& document) {
    object program = document.get_object();
    object module = program["graph_module"].get_object();
    GraphContents contents = readGraph(module["graph"].get_object(), builder_, rules_);
    const Json signature = parsed(module["signature"].get_object().value().raw_json());
    CallSignature call;
    if (const std::optional<Json> modules = parsedField(module, "module_call_graph");
        modules && modules->get_array().size() > 0)
      call.signature = optionalField(modules->at(0), "signature");
    call.namedTuples = parsedField(module, "treespec_namedtuple_fields");

    RecordReader records(builder_, parsed(program["range_constraints"].get_object().value().raw_json()));
    checkVersion(program);
    contents.records.resize(builder_.graph().values.size());
    records.read(contents.records);
    records.addDerivedRanges();
    call.userInputs = classifyInputs(signature["input_specs"], contents.inputs);
    tieWeights();
    readOutputRoles(signature["output_specs"]);
    if (const std::optional<Json> guards = parsedField(program, "guards_code"))
      addGuards(*guards, call, builder_.graph());
    return builder_.finish(std::move(contents.outputs));
  }

  /// Returns the inputs that the caller passes.
  std::vector<Arg> classifyInputs(simdjson::dom::array specs, const std::vector<Arg>& inputs) {
    if (specs.size() != inputs.size()) throw InputError("the graph's signature does not match its inputs");
    Graph& graph = builder_.graph();
    std::vector<Arg> userInputs;
    auto given = inputs.begin();
    auto input = graph.inputs.begin();
    for (const Json spec : specs) {
      const auto [kind, details] = unionOf(spec);
      const Arg& arg = *given++;
      if (kind == "user_input" || kind == "constant_input") userInputs.push_back(arg);
      if (arg.isList()) throw InputError("an input of the graph is a list");
      if (arg.kind() != Arg::Kind::Value) continue;
      if (kind != "user_input")
        input->kind = kind == "parameter" ? Input::Kind::Parameter
                      : kind == "buffer"  ? Input::Kind::Buffer
                                          : Input::Kind::Constant;
      if (const std::optional<Json> target = optionalField(details, std::string(kind) + "_name"))
        input->target = graph.arena.save(target->get_string().value());
      if (const std::optional<Json> isPersistent = optionalField(details, "persistent"))
        input->isPersistent = isPersistent->get_bool().value();
      if (kind != "token" && kind != "custom_obj" && !graph.recordOf(input->value))
        throw InputError(fmt::format("the input {} has no recorded sizes", graph.values[input->value].name));
      ++input;
    }
    return userInputs;
  }

  /// Weights that the archive keeps in one member share a storage. Meta and empty tensors have no data, so all of them
  /// are given one member, and that means nothing.
  void tieWeights() {
    Graph& graph = builder_.graph();
    auto hasData = [&](const Input& input) {
      const auto* record = std::get_if<TensorRecord>(graph.recordOf(input.value));
      return input.kind != Input::Kind::User && record && !record->device.isMeta() &&
             !product(record->meta.sizes).isSameAs(0);
    };
    if (std::none_of(graph.inputs.begin(), graph.inputs.end(), hasData)) return;
    if (!files_.weightsConfig) graph.warnings.emplace_back("the file does not say which weights are tied, so none are");

    llvm::StringMap<uint32_t> storageOfMember;
    llvm::StringMap<std::string> memberOfTarget;
    for (const auto& [config, folder] :
         {std::pair(files_.weightsConfig, "data/weights/"), std::pair(files_.constantsConfig, "data/constants/")}) {
      if (!config) continue;
      for (const auto [target, payload] : parsed(*config)["config"].get_object()) {
        bool isPickled = false;  // Then the member is larger than the data.
        if (payload["use_pickle"].get(isPickled) != simdjson::SUCCESS || !isPickled)
          memberOfTarget[target] = folder + std::string(payload["path_name"].get_string().value());
      }
    }
    for (Input& input : graph.inputs) {
      const auto member = memberOfTarget.find(input.target);
      if (member == memberOfTarget.end() || !hasData(input)) continue;
      input.storage = storageOfMember.try_emplace(member->second, storageOfMember.size()).first->second;
      input.storageBytes = static_cast<int64_t>(std::min<uint64_t>(files_.sizeOfMember(member->second), INT64_MAX));
    }
  }

  void readOutputRoles(simdjson::dom::array specs) {
    Graph& graph = builder_.graph();
    for (const Json spec : specs) {
      const auto [kind, details] = unionOf(spec);
      OutputRole& role = graph.outputRoles.emplace_back(OutputRole{graph.arena.save(kind), {}});
      for (const auto [key, field] : details.get_object())
        if (key.ends_with("_name")) role.target = graph.arena.save(field.get_string().value());
    }
  }

  const ProgramFiles& files_;
  const RuleTable& rules_;
  GraphBuilder builder_;
  simdjson::ondemand::parser parser_;
  simdjson::ondemand::document document_;
  std::deque<simdjson::dom::parser> parsers_;
};

}  // namespace

std::shared_ptr<const Graph> readProgram(const ProgramFiles& files, const RuleTable& rules) {
  try {
    return ProgramReader(files, rules).read();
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
