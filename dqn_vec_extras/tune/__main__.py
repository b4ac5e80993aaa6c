from dqn_vec_extras.tune import main

if __name__ == "__main__":
    main()
