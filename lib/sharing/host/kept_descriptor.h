#pragma once

#include "process.h"

namespace metatrace::sharing {

class Shelf;

/// A descriptor of a segment, kept so that the segment can be sent again, since a mapping cannot be turned back into
/// one.
///
/// The limit on descriptors counts for each table of them, and a thread can have a table of its own. So only the first
/// sixteenth of the limit is kept in the process's table, and the rest on shelves: threads that hold them, and from
/// whose folders in /proc they are opened again.
class KeptDescriptor {
public:
  /// The descriptor stays the caller's.
  explicit KeptDescriptor(int descriptor);
  KeptDescriptor(const KeptDescriptor&) = delete;
  KeptDescriptor& operator=(const KeptDescriptor&) = delete;
  ~KeptDescriptor();

  /// A forked child has no shelves, and looks on its parent's. So it may get none, or another file's.
  OwnedDescriptor copy() const;

private:
  OwnedDescriptor direct_;
  Shelf* shelf_ = nullptr;
  int number_ = -1;
};

}  // namespace metatrace::sharing
