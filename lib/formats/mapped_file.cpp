#include "metatrace/formats/mapped_file.h"

#include "metatrace/formats/safetensors.h"
#include "metatrace/symbolic/errors.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>

namespace metatrace {

struct MappedFile::State {
  std::unique_ptr<llvm::MemoryBuffer> buffer;
};

MappedFile::MappedFile(const std::string& path) {
  // A device such as /dev/zero would be read without end.
  if (llvm::sys::fs::get_file_type(path) == llvm::sys::fs::file_type::character_file)
    throw InputError("it is a device, not a file");
  auto opened = llvm::MemoryBuffer::getFile(path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
  if (!opened) throw InputError("it cannot be read: " + opened.getError().message());
  state_ = std::make_unique<State>(State{std::move(*opened)});
}

MappedFile::~MappedFile() = default;

std::string_view MappedFile::bytes() const { return state_->buffer->getBuffer(); }

void MappedFile::dropPages() const { state_->buffer->dontNeedIfMmap(); }

std::string_view describeStandIn(std::string_view bytes) {
  llvm::StringRef text = bytes.substr(0, 512);
  text.consume_front("\xEF\xBB\xBF");
  const std::string start = text.ltrim().lower();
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
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) return "text in UTF-16 rather than UTF-8";
  // The zeros end a small offset. An ONNX model has its producer's name there, which may be ORTModule.
  if (bytes.substr(std::min<size_t>(2, bytes.size())).starts_with("\0\0ORTM"sv))
    return "in ONNX Runtime's own .ort format";
  if (bytes.starts_with("\x80")) return "a pickle, such as an old torch.save file";
  return {};
}

}  // namespace metatrace
