from blasshim.cli import main

raise SystemExit(main())
