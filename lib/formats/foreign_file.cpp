#include "metatrace/formats/foreign_file.h"

#include "metatrace/formats/safetensors.h"
#include "metatrace/tensor/typed_text.h"

#include <llvm/ADT/StringRef.h>

namespace metatrace {

std::string_view describeStandIn(std::string_view bytes) {
  std::string buffer;
  const std::string start = llvm::StringRef(decodeText(bytes.substr(0, 512), buffer)).ltrim().lower();
  if (start.starts_with("version https://git-lfs"))
    return "a Git LFS pointer, whose content `git lfs pull` would fetch";
  if (!start.starts_with('<')) return {};
  for (const char* tag : {"<!doctype html", "<html", "<head>"})
    if (start.find(tag) != std::string::npos) return "an HTML page";
  return start.starts_with("<?xml") ? "an XML document" : "";
}

std::string_view describeForeignFile(std::string_view bytes) {
  using namespace std::literals;
  if (bytes.empty()) return "empty";
  if (startsLikeSafetensors(bytes.substr(0, 512))) return "a safetensors checkpoint";
  if (const std::string_view kind = describeStandIn(bytes); !kind.empty()) return kind;
  if (bytes.starts_with("GGUF")) return "a GGUF file";
  if (bytes.starts_with("\x1f\x8b")) return "compressed with gzip, which `gunzip` would undo";
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) return "text in UTF-16";
  // The zeros end a small offset. An ONNX model has its producer's name there, which may be ORTModule.
  if (bytes.substr(std::min<size_t>(2, bytes.size())).starts_with("\0\0ORTM"sv))
    return "in ONNX Runtime's own .ort format";
  if (bytes.starts_with("\x80")) return "a pickle, such as an old torch.save file";
  return {};
}

}  // namespace metatrace
