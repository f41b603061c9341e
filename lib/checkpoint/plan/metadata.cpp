#include "metatrace/checkpoint/metadata.h"

#include "metatrace/formats/stored_tensor.h"

#include <llvm/ADT/STLExtras.h>

#include <fnmatch.h>

#include <utility>

namespace metatrace::checkpoint {

int64_t Entry::bytes() const {
  return tensor && tensor->unknownDType.empty() ? contiguousBytes(tensor->sizes, tensor->dtype) : 0;
}

const Entry* Metadata::find(const std::string& key) const {
  const auto found = positions_.find(key);
  return found == positions_.end() ? nullptr : &entries_[found->second];
}

Entry* Metadata::find(const std::string& key) { return const_cast<Entry*>(std::as_const(*this).find(key)); }

Entry& Metadata::add(Entry entry) {
  if (!positions_.try_emplace(entry.key, entries_.size()).second)
    throw InputError("two items have the key " + entry.key);
  if (entry.path.empty()) entry.path = {entry.key};
  return entries_.emplace_back(std::move(entry));
}

bool matchesKey(const std::string& pattern, const std::string& key) {
  if (key.starts_with(pattern) &&
      (key.size() == pattern.size() || pattern.ends_with('.') || key[pattern.size()] == '.'))
    return true;
  return ::fnmatch(pattern.c_str(), key.c_str(), 0) == 0 || ::fnmatch((pattern + ".*").c_str(), key.c_str(), 0) == 0;
}

bool matchesAny(std::span<const std::string> patterns, const std::string& key) {
  return llvm::any_of(patterns, [&](const std::string& pattern) { return matchesKey(pattern, key); });
}

}  // namespace metatrace::checkpoint
