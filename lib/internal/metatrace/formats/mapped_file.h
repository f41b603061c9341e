#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace metatrace {

/// A read-only file. It is mapped, so only the parts that are looked at are read.
class MappedFile {
public:
  /// Throws InputError, with the system's reason.
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const;
  /// Gives back the memory of the parts that were looked at. They are read again if need be.
  void dropPages() const;

private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace metatrace
