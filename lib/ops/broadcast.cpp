#include "broadcast.h"

namespace metatrace {

SymInt broadcastSize(OpCall& op, SymInt a, SymInt b) {
  if (a.isSameAs(b) || b.isSameAs(1)) return a;
  if (a.isSameAs(1)) return b;
  op.require((a == b) | (a == 1) | (b == 1), "sizes {} and {} do not broadcast", a, b);
  if (op.proves(a == b)) return op.requireEqual(a, b, "sizes");
  if (op.proves(b != 1)) return b;
  if (op.proves(a != 1)) return a;
  return op.proves((a >= 1) & (b >= 1)) ? max(a, b) : select(a == 1, b, a);
}

Dims broadcastSizes(OpCall& op, const Dims& a, const Dims& b) {
  Dims sizes = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back)
    sizes[sizes.size() - back] = broadcastSize(op, a[a.size() - back], b[b.size() - back]);
  return sizes;
}

SymBool broadcastsTo(const Dims& from, const Dims& to) {
  if (from.size() > to.size()) return false;
  SymBool fits = true;
  for (size_t back = 1; back <= from.size(); ++back) {
    const SymInt size = from[from.size() - back];
    if (!size.isSameAs(to[to.size() - back])) fits &= (size == to[to.size() - back]) | (size == 1);
  }
  return fits;
}

}  // namespace metatrace
