"""The original as a source of answers: where its inputs come from, and how closely a student follows it."""
