"""`make test-upstream`: the real MMDetection3D, and OpenPCDet where $PCDET names a checkout."""
