#pragma once

#include "metatrace/tensor/storage.h"

namespace metatrace {

/// Gives a storage another byte size, smaller ones too, and keeps its identity and its count of writes.
inline void resize(Storage& storage, SymInt nbytes) {
  Storage resized(storage.env(), storage.device(), nbytes);
  while (resized.version() != storage.version()) resized.noteWrite();
  if (storage.mayHideZeroStride()) resized.noteZeroStride();
  storage = std::move(resized);
}

}  // namespace metatrace
