"""What a student must achieve beside following the original. Goals can be combined freely."""
