"""Values as bytes: `trusted` between Toolshed's own processes, and `safe`, without pickle, for all others."""
