"""Search that learns from conflicts, for networks that compute logic (DPLL(T); Nieuwenhuis et al., 2006)."""
