from snugfit_launcher import main

main()
