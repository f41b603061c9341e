// A libFuzzer target for each parser. METATRACE_FUZZ names the one to run. Only the library's own errors may come out.

#include "metatrace/analysis/memory.h"
#include "metatrace/checkpoint/inspect.h"
#include "metatrace/formats/pickle.h"
#include "metatrace/frontends/model.h"
#include "metatrace/frontends/pt2.h"
#include "metatrace/render/dump.h"
#include "metatrace/serialize/call.h"
#include "metatrace/symbolic/printer.h"
#include "storage_state.h"
#include "transport/header.h"
#include "zip_writer.h"

#ifdef HAS_CUDA_DOUBLE
#include "../cuda/double/double.h"
#endif

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>

namespace metatrace {
namespace {

/// The file is in the working folder.
std::string saved(const char* name, std::string_view bytes) {
  std::remove(name);  // Truncating it would wait for the disk.
  std::ofstream(name, std::ios::binary) << bytes;
  return name;
}

/// Zero-separated parts as the members of a zip, so that a change is not stopped by a CRC.
std::string zipped(std::string_view bytes, std::initializer_list<const char*> names) {
  std::string archive;
  const Sink sink = [&](std::string_view piece) { archive += piece; };
  ZipWriter zip(sink);
  for (const char* name : names) {
    const size_t end = std::min(bytes.find('\0'), bytes.size());
    if (end > 0) zip.add(name, bytes.substr(0, end));
    bytes.remove_prefix(std::min(end + 1, bytes.size()));
  }
  zip.finish();
  return archive;
}

void analyse(std::shared_ptr<const Graph> graph) {
  const Inference inference = propagate(std::move(graph));
  dumpJson(inference, {}, [](std::string_view) {});
  countFlops(inference);
  estimateMemory(inference);
}

void expression(std::string_view text) {
  ShapeEnv env;
  for (const char* name : {"a", "b", "c"}) env.newSymbol(name);
  env.parse(toString(env.simplify(env.parse(text))));
}

void pt2(std::string_view bytes) {
  analyse(readPt2(zipped(bytes, {"m/models/model.json", "m/data/weights/model_weights_config.json"})));
}

void model(std::string_view bytes) { analyse(loadModel(saved("model", bytes))); }

void pickled(std::string_view bytes) {
  pickle::Arena arena;
  const pickle::Value root = pickle::read(bytes, arena).root;
  pickle::describe(root);
  pickle::write(root);
}

void inspect(const std::string& path) {
  const checkpoint::Checkpoint opened(path);
  checkpoint::list(opened, {.showsValues = true});
  checkpoint::verify(path);
}

void metadata(std::string_view bytes) { inspect(saved(".metadata", bytes)); }

void tensors(std::string_view bytes) { inspect(saved("tensors", bytes)); }

void call(std::string_view line) {
  static CallOracle oracle;
  oracle.answer(line);
}

/// The segment with the key `a` has arrived. Nothing else that the input names is opened: not the header's socket, and
/// not a segment in /dev/shm.
void message(std::string_view bytes) {
  using namespace sharing;
  static const auto arrived = knownStorages().insert("a", SharedStorage::allocate(64));
  if (bytes.find(Segment::kNamePrefix) != std::string_view::npos) return;
#ifdef HAS_CUDA_DOUBLE
  doubleReset();
#endif
  WireReader in{bytes};
  readHeader(in);
  decode(in.rest, {});
}

}  // namespace
}  // namespace metatrace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace metatrace;
  static const auto target = std::map<std::string, void (*)(std::string_view)>{
      {"expression", expression},
      {"pt2", pt2},
      {"onnx", model},
      {"saved-graph", model},
      {"pickle", pickled},
      {"metadata", metadata},
      {"torch", tensors},
      {"safetensors", tensors},
      {"call", call},
      {"message", message}}.at(std::getenv("METATRACE_FUZZ"));
  try {
    target({reinterpret_cast<const char*>(data), size});
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
