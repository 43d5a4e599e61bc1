"""Input splitting, for networks with few inputs. A simplex suggests the multipliers."""
