mode: mig
