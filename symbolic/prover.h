#pragma once

// Proofs: cheap tiers first, under a step budget, with no solver.

#include "node.h"

namespace metatrace::detail {

/// See ShapeEnv::prove. Results are cached on the claim, and a definite one outlives new facts.
Truth prove(SymBool claim);

inline bool proves(SymBool claim) { return prove(claim) == Truth::True; }

}  // namespace metatrace::detail
