"""The stage Admit: asks the admission queue for nodes, and reads its answers."""
