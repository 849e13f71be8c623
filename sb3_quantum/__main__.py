from sb3_quantum.cli import main

main()
