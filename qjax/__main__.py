from qjax.cli import main

raise SystemExit(main())
