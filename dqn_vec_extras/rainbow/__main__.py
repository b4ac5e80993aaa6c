from dqn_vec_extras.rainbow import main

if __name__ == "__main__":
    main()
