from dqn_vec_extras.watch import main

if __name__ == "__main__":
    main()
