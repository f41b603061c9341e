#pragma once

// A frame is a 4-byte big-endian length and that many bytes, as Python's multiprocessing writes them, so that its
// messages and ours can take turns on one socket. Descriptors ride on its first bytes, a batch on each.

#include "codec/codec.h"

namespace metatrace::sharing {

/// `payload` must have a byte for each storage.
void writeFrame(int socket, std::string_view payload, const Storages& storages, const Options& options);

struct Frame {
  std::string payload;
  /// One for each descriptor, which is closed by then.
  Storages storages;
};

/// It reads to the frame's end, also if a descriptor is refused.
Frame readFrame(int socket, const Options& options);

}  // namespace metatrace::sharing
