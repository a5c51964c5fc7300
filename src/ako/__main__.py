from ako.cli import main

main()
