#include "metatrace/formats/mapped_file.h"

#include "metatrace/support/errors.h"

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

}  // namespace metatrace
