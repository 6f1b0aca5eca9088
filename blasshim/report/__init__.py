"""What users read: the profile, the crossovers and the doctor."""
