#include "call_reader.h"

#include "metatrace/tensor/typed_text.h"
#include "value_reader.h"

#include <cmath>

namespace metatrace {
namespace {

using namespace json;

constexpr int64_t kHighestStorageNumber = int64_t{1} << 53;

class Reader : ValueReader {
public:
  explicit Reader(CallRequest& request) : ValueReader(request.arena), request_(request) {}

  void read(Object json) {
    // Other keys are the caller's own, such as an id, but these two are slips.
    if (json["arg"].error() == simdjson::SUCCESS || json["kwarg"].error() == simdjson::SUCCESS)
      throw InputError("the arguments go in 'args' and 'kwargs'");
    request_.op = request_.arena.save(field<std::string_view>(json, "op"));
    if (const auto symbols = optionalField<Object>(json, "symbols"))
      for (const auto [name, range] : *symbols) declare(name, as<Object>(range, name));
    if (const auto args = optionalField<Array>(json, "args"))
      for (const Element arg : *args) request_.args.push_back({{}, argument(arg)});
    if (const auto kwargs = optionalField<Object>(json, "kwargs"))
      for (const auto [name, arg] : *kwargs) request_.args.push_back({request_.arena.save(name), argument(arg)});
  }

private:
  void declare(std::string_view name, Object json) {
    const Range range{optionalField<int64_t>(json, "min"), optionalField<int64_t>(json, "max")};
    request_.env.newSymbol(std::string(name), range, optionalField<int64_t>(json, "example"));
  }

  /// A symbol that the request does not declare is a size: 0 or more, with no example.
  SymScalar resolve(std::string_view name) override {
    const Symbol* symbol = request_.env.findSymbol(name);
    return symbol ? symbol->value : request_.env.newSymbol(std::string(name));
  }

  bool admitSize(SymInt size) override { return request_.env.tryRequire(size >= 0, "an input's metadata"); }

  Arg tagged(std::string_view tag, Element value) override {
    if (tag == "tensor") return Arg(request_.arena.save(tensor(as<Object>(value, tag))));
    return ValueReader::tagged(tag, value);
  }

  int64_t integerSize(Element json, std::string_view what) override {
    const double real = json.is_double() ? json.get_double().value_unsafe() : NAN;
    const bool isWhole = real == std::floor(real) && std::abs(real) < 0x1p53;
    return isWhole ? static_cast<int64_t>(real) : ValueReader::integerSize(json, what);
  }
  DType dtypeNamed(std::string_view name) override { return parseTypedDType(name); }
  Device deviceNamed(std::string_view name) override { return parseTypedDevice(name); }

  MetaTensor tensor(Object json) {
    allowOnly(json,
              {"dtype", "sizes", "strides", "offset", "device", "storage", "nbytes", "conj", "neg", "requires_grad"},
              "a tensor");
    auto [meta, device] = tensorRecord(json);
    const auto given = optionalField<Element>(json, "nbytes");
    const SymInt nbytes = given ? size(*given, "nbytes") : extentInBytes(meta);
    auto storage = std::make_shared<Storage>(request_.env, device, nbytes);
    if (const auto number = optionalField<int64_t>(json, "storage")) {
      if (*number < 0 || *number > kHighestStorageNumber) throw InputError("storage must be a small integer");
      storage = request_.storages.try_emplace(*number, storage).first->second;
      if (storage->device() != device) throw InputError(fmt::format("storage {} is on two devices", *number));
      storage->growTo(nbytes);
    }
    return {std::move(meta), storage};
  }

  CallRequest& request_;
};

}  // namespace

CallRequest readCallRequest(std::string_view line) {
  std::string buffer;
  line = decodeText(line, buffer);
  simdjson::dom::parser parser;
  Element json;
  if (const simdjson::error_code error = parser.parse(line.data(), line.size()).get(json))
    throw InputError(fmt::format("it is not JSON: {}", simdjson::error_message(error)));
  CallRequest request;
  Reader(request).read(as<Object>(json, "the request"));
  return request;
}

}  // namespace metatrace
