from onnx_bev._cli.main import main

raise SystemExit(main())
